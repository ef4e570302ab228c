"""Unguessable names for callbacks, subscriptions and files, and how records hide them."""

import hashlib
import re
import secrets

SECRET_PATTERN = r"key[0-9a-f]{32}"
_JWT_PATTERN = r"eyJ[\w-]+\.[\w-]+\.[\w-]+"
_CONFIDENTIAL = re.compile(f"{SECRET_PATTERN}|{_JWT_PATTERN}")


def new_secret() -> str:
    """128 random bits, in a form that `redact` recognises."""
    return "key" + secrets.token_hex(16)


def redact(text: str) -> str:
    """Replace each secret and token by a label that identifies it without revealing it."""
    return _CONFIDENTIAL.sub(lambda found: label_of(found[0]), text)


def label_of(secret: str) -> str:
    return "hidden" + hashlib.sha256(secret.encode()).hexdigest()[:8]
