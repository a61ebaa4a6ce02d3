"""Calls that name what a provider keeps go to the provider that keeps it, and only for the tenant that made it."""

import orjson

from gateway.ledger.errors import LedgerError
from gateway.model.errors import gateway_error, invalid
from gateway.pipeline.call import Call, Route
from gateway.wire.documents import as_name
from gateway.wire.responses.stored import named_conversation

# As long as OpenAI keeps a response. The ledger answers for those that the shared state has forgotten.
_KEPT_FOR = 30 * 86400
_CONVERSATION_KEPT_FOR = 365 * 86400
_APIS = ("responses", "compact", "input_tokens")


async def keep_to_holder(call: Call, routes: list[Route]) -> list[Route]:
    if call.api.name not in _APIS:
        return routes
    fields = call.request.body.fields
    if (previous := fields.get("previous_response_id")) is not None:
        provider, _ = await find_holder(call, previous)
    elif fields.get("conversation") is not None:
        provider = await _conversation_holder(call, named_conversation(fields), _first_keeper(routes))
    else:
        return routes
    return at_provider(call, routes, provider)


def at_provider(call: Call, routes: list[Route], provider: str) -> list[Route]:
    if not (held := [route for route in routes if route.target.provider.name == provider]):
        raise invalid(
            f"Provider {provider} keeps this conversation, and `{call.request.model}` is not served there for you. "
            "Use the model that began it, or send the whole conversation as `input`."
        )
    return held


async def find_holder(call: Call, response_id: object) -> tuple[str, str]:
    """The provider that keeps a response, and the model name that its caller used."""
    if name := as_name(response_id):
        if known := await call.runtime.traffic.recall(_key(call, name)):
            provider, model = orjson.loads(known)
            return provider, model
        try:
            line = await call.runtime.ledger.find_response(name, call.tenant.name)
        except LedgerError as error:
            raise gateway_error("ledger_unavailable", str(error)) from None
        if line:
            record = orjson.loads(line)
            return next(a["provider"] for a in record["attempts"] if a["response_id"] == name), record["model"]
    raise gateway_error(
        "not_found",
        "No stored response of yours has this id. Name one that was made through the gateway with `store` on, "
        "or send the whole conversation as `input`.",
    )


def is_stored(call: Call) -> bool:
    return call.api.name == "responses" and call.request.body.fields.get("store") is not False


async def note_holder(call: Call, route: Route, response_id: str) -> None:
    """Done before the caller sees the id, since its next call may reach another replica."""
    holder = orjson.dumps([route.target.provider.name, call.request.model]).decode()
    await call.runtime.traffic.remember(_key(call, response_id), holder, _KEPT_FOR)


def _first_keeper(routes: list[Route]) -> Route:
    if route := next((route for route in routes if route.format == "responses"), None):
        return route
    message = "No target of this model keeps conversations. Send the whole conversation as `input`."
    raise invalid(message, "conversation")


async def _conversation_holder(call: Call, conversation: str, first_choice: Route) -> str:
    """Conversations are made at the provider directly, so one belongs to the first tenant that names it."""
    if not as_name(conversation):
        raise invalid("`conversation` must be a conversation's id, or an object with that `id`.", "conversation")
    claim = orjson.dumps([call.tenant.name, first_choice.target.provider.name]).decode()
    holder = await call.runtime.traffic.claim(f"conversation:{conversation}", claim, _CONVERSATION_KEPT_FOR)
    tenant, provider = orjson.loads(holder)
    if tenant != call.tenant.name:
        raise gateway_error("not_found", "No conversation of yours has this id. Check it, or begin another.")
    return str(provider)


def _key(call: Call, response_id: str) -> str:
    return f"response:{orjson.dumps([call.tenant.name, response_id]).decode()}"
