"""Our own NFs under `strict`, in this process, as targets for the suite."""

import asyncio
import uuid
from contextlib import AsyncExitStack, asynccontextmanager

from nwdaf_sbi.host import Host
from nwdaf_sbi.http.ports import reserve_port
from nwdaf_sbi.http.serving import serving
from nwdaf_sbi.security.certificates import Identity, issue
from nwdaf_testbed.conformance.config import ConformConfig
from nwdaf_testbed.hosting.roles import create_app, settings_type
from tests.support.runs import LINE_TASK

_OPTIONS = {
    "nrf": {"heartbeat_s": 600},
    "server": {"task": LINE_TASK, "max_rounds": 3},
    "client": {"task": LINE_TASK},
}


@asynccontextmanager
async def own_nfs(role, folder, spec_dir, *, tls=False, **options):
    """Yield the apps by name, and the suite's configuration for the one that has `options`."""
    names = list(dict.fromkeys(["nrf", role]))
    ids = {name: str(uuid.uuid4()) for name in names}
    nfs = [Identity(n, ids[n], "NRF" if n == "nrf" else "NWDAF", ["127.0.0.1"]) for n in names]
    security = issue(folder / "certs", nfs) if tls else {}
    host, apps = Host(), {}
    async with AsyncExitStack() as stack:
        for name in names:
            settings = settings_type(name)(
                port=stack.enter_context(reserve_port("127.0.0.1")).getsockname()[1],
                instance_id=ids[name],
                state_dir=folder / name,
                strict=True,
                spec_dir=spec_dir,
                security=security.get(name),
                **_OPTIONS[name] | (options if name == role else {}),
                **({"nrf": apps["nrf"].nf.api_root} if apps else {}),
            )
            apps[name] = create_app(name, settings, host)
            await stack.enter_async_context(serving(apps[name]))
            while apps[name].nf.not_ready:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        authority = {"ca": folder / "certs/ca.crt", "ca_key": folder / "certs/ca.key"}
        config = ConformConfig(
            nrf=apps["nrf"].nf.api_root,
            task=LINE_TASK,
            spec_dir=spec_dir,
            tls=authority if tls else None,
            waits={"silence_s": 0.05, "reply_s": 60, "transit_s": 60, "suspension_s": 60},
        )
        yield apps, config
