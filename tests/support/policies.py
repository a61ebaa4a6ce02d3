"""Policies for tests. At these prices, 100 tokens in and 20 out cost 0.0004."""

import copy
from datetime import UTC, datetime

from tests.support.provider import PROVIDER_KEY

KEY = "gw-tenant-one-0123456789abcdef"
OTHER_KEY = "gw-tenant-two-0123456789abcdef"
ADMIN_KEY = "gw-admin-0123456789abcdef"
PRICE = {"input": 2, "output": 10, "cache_read": "0.2", "cache_write": "2.5", "cache_write_1h": 4}


def zone_at_noon():
    """A time zone in which no day or month ends for hours."""
    return f"Etc/GMT{datetime.now(UTC).hour - 12:+d}"


def policy_for(*urls, kind="openai", provider=None, target=None, model=None, tenant=None, **settings):
    """The model `chat` on the providers `first`, `second` and `third`, for the tenants `one` and `two`.

    `provider` and `target` change the first of each, and `tenant` the tenant `one`.
    """
    names = ["first", "second", "third"][: len(urls)]
    providers = {
        name: {"kind": kind, "base_url": url, "api_key": PROVIDER_KEY} for name, url in zip(names, urls, strict=True)
    }
    providers["first"] |= provider or {}
    targets = [{"provider": name, "model": "upstream", "price": copy.deepcopy(PRICE)} for name in names]
    targets[0] |= target or {}
    return {
        "operators": {"admin": {"key": ADMIN_KEY, "role": "admin"}},
        "providers": providers,
        "models": {"chat": {"targets": targets, **(model or {})}},
        "tenants": {"one": {"keys": [KEY], **(tenant or {})}, "two": {"keys": [OTHER_KEY]}},
        **settings,
    }
