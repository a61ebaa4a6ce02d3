"""Handles the forms of the incident controls. Each calls one method of `IncidentControls`."""

from urllib.parse import unquote

from starlette.responses import Response

from gateway.console.context import PageContext, redirect
from gateway.control.incidents.online import applying_changes
from gateway.ledger.errors import BadQuery

CONFIRMATIONS = {
    "disable-target": "Disabled. Calls go to each model's other targets until you enable it again.",
    "disable-tenant": "Disabled. The tenant's calls are refused until you enable it again.",
    "disable-key": "Disabled. Calls with that key are refused until you enable it again.",
    "enable-target": "Enabled. It takes calls again.",
    "enable-tenant": "Enabled. The tenant's calls are served again.",
    "enable-key": "Enabled. The key works again.",
    "clear-circuit": "The circuit is closed. It opens again if calls go on failing.",
    "clear-pause": "The pause is cleared. It returns if the provider asks for another.",
    "top-up": "Topped up until the end of the budget's period.",
    "withdraw": "The top-up is withdrawn.",
    "purge": "The cache is purged of those answers.",
}


async def change(context: PageContext) -> Response:
    """Carry out the form's action, and go back to the providers' page with a confirmation."""

    def field(name: str) -> str:
        return context.form.get(name, "").strip()

    action, reason, tenant = field("action"), field("reason"), field("tenant")
    provider, _, name = field("target").partition("/")
    provider, model = unquote(provider), name or None
    async with applying_changes(context.runtime, context.actor) as controls:
        match action:
            case "disable-target":
                await controls.disable_target(provider, model, reason=reason)
            case "enable-target":
                await controls.enable_target(provider, model, reason=reason)
            case "disable-tenant":
                await controls.disable_tenant(tenant, reason=reason)
            case "enable-tenant":
                await controls.enable_tenant(tenant, reason=reason)
            case "disable-key":
                await controls.disable_key(field("key"), tenant or None, reason=reason)
            case "enable-key":
                await controls.enable_key(field("key"), tenant or None, reason=reason)
            case "clear-circuit":
                await controls.clear("circuit", provider, model, reason=reason)
            case "clear-pause":
                await controls.clear("pause", provider, model, reason=reason)
            case "top-up":
                await controls.top_up(field("budget"), field("amount"), field("value") or None, reason=reason)
            case "withdraw":
                await controls.withdraw_top_up(field("id"), reason=reason)
            case "purge":
                terms = {name: field(name) or None for name in ("tenant", "model", "prompt", "source")}
                await controls.purge(**terms, everything=bool(field("all")), reason=reason)
            case _:
                raise BadQuery("There is no such control. Reload the page and try again.")
    return redirect(context.urls.page("providers", done=action))
