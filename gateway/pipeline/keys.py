"""Who is calling."""

from collections.abc import Mapping

from gateway.config.policy import Key, Policy, Tenant
from gateway.model.errors import gateway_error

_KEY_HEADERS = (b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key")


def find_key(policy: Policy, headers: Mapping[bytes, bytes], wall_time: float) -> Key:
    """Tries every header, since some SDKs also send a stray credential from the environment."""
    fault = "No key was sent. Send your gateway key as `Authorization: Bearer KEY`."
    for name in _KEY_HEADERS:
        text = headers.get(name, b"")
        if text[:7].lower() == b"bearer ":
            text = text[7:]
        if not (text := text.strip()):
            continue
        if (key := policy.find_key(text)) is None:
            fault = "This key is not known. Send your gateway key, not a provider's."
        elif key.has_expired(wall_time):
            raise gateway_error("invalid_key", "This key has expired. Ask the gateway's operator for a new one.")
        else:
            return key
    raise gateway_error("invalid_key", fault)


def tenant_of(key: Key) -> Tenant:
    if not isinstance(key.owner, Tenant):
        raise gateway_error("forbidden", "This route is for tenants. Use a tenant's key, not an operator's.")
    return key.owner
