"""The incident controls' forms. Each is one operation of the desk."""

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
    def field(name: str) -> str:
        return context.form.get(name, "").strip()

    action, reason, tenant = field("action"), field("reason"), field("tenant")
    provider, _, name = field("target").partition("/")
    provider, model = unquote(provider), name or None
    async with applying_changes(context.runtime, context.actor) as desk:
        match action:
            case "disable-target":
                await desk.disable_target(provider, model, reason=reason)
            case "enable-target":
                await desk.enable_target(provider, model, reason=reason)
            case "disable-tenant":
                await desk.disable_tenant(tenant, reason=reason)
            case "enable-tenant":
                await desk.enable_tenant(tenant, reason=reason)
            case "disable-key":
                await desk.disable_key(field("key"), tenant or None, reason=reason)
            case "enable-key":
                await desk.enable_key(field("key"), tenant or None, reason=reason)
            case "clear-circuit":
                await desk.clear("circuit", provider, model, reason=reason)
            case "clear-pause":
                await desk.clear("pause", provider, model, reason=reason)
            case "top-up":
                await desk.top_up(field("budget"), field("amount"), field("value") or None, reason=reason)
            case "withdraw":
                await desk.withdraw_top_up(field("id"), reason=reason)
            case "purge":
                terms = {name: field(name) or None for name in ("tenant", "model", "prompt", "source")}
                await desk.purge(**terms, everything=bool(field("all")), reason=reason)
            case _:
                raise BadQuery("There is no such control. Reload the page and try again.")
    return redirect(context.urls.page("providers", done=action))
