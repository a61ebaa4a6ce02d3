from starlette.requests import Request

from gateway.config.policy import Operator, Role
from gateway.model.errors import gateway_error
from gateway.server.requests import key_of

_ROLES: tuple[Role, ...] = ("metrics", "viewer", "admin")  # each may do all that the ones before it may


def operator_of(request: Request, role: Role) -> Operator:
    """The operator who is calling, who must have at least this role."""
    owner = key_of(request).owner
    if not isinstance(owner, Operator):
        raise gateway_error("forbidden", "This route is for operators. Use a key from the policy's `operators`.")
    if _ROLES.index(owner.role) < _ROLES.index(role):
        raise gateway_error("forbidden", f"This needs the role `{role}`, and this key has `{owner.role}`.")
    return owner
