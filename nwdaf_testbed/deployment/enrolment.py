"""A pod's own certificate, made as it starts, so that a StatefulSet can grow to any size."""

import hashlib
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path

from nwdaf_sbi.security.certificates import Identity, issue
from nwdaf_sbi.security.keys import private_key_from, private_pem, read_pem

_DAYS = 825


def enrol(authority: Path, out: Path, nf_type: str, hosts: Sequence[str]) -> str:
    """Write `nf.crt`, `nf.key` and the certificates to trust. Return the NF instance ID."""
    digest = hashlib.sha256(hosts[0].encode()).digest()
    nf_id = str(uuid.UUID(bytes=digest[:16], version=4))
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        for name in ("ca.crt", "ca.key", "token-signer.crt"):
            shutil.copyfile(authority / name, out / name)
        if nf_type == "NRF":
            # Every replica signs tokens with this key, and every NF holds its public half.
            key = read_pem(authority / "token-signer.key", private_key_from, "private key")
            (out / "nf.key").touch(0o600)
            (out / "nf.key").write_bytes(private_pem(key))
        issue(out, [Identity("nf", nf_id, nf_type, hosts)], _DAYS)
    finally:
        (out / "ca.key").unlink(missing_ok=True)
    return nf_id
