"""Calls that name what a provider keeps go to the provider that keeps it, and only for the tenant that made it."""

from typing import NamedTuple

import orjson
from msgspec.structs import replace

from gateway.ledger.conversations import claim_conversation
from gateway.ledger.errors import LedgerError
from gateway.model.errors import gateway_error, invalid
from gateway.pipeline.attempt import Attempt
from gateway.pipeline.call import Call, Route
from gateway.pipeline.meter import charged_usage
from gateway.wire.documents import as_name
from gateway.wire.responses.stored import named_conversation

# The shared state only spares the ledger's database, and bridges the moments before a record is there.
_NOTED_FOR = 3600
_APIS = ("responses", "compact", "input_tokens")


class Holder(NamedTuple):
    provider: str
    model: str  # the name that the response's caller used
    tokens: int  # what a follow-up will read again


async def keep_to_holder(call: Call, routes: list[Route]) -> list[Route]:
    if call.api.name not in _APIS:
        return routes
    fields = call.request.body.fields
    if (previous := fields.get("previous_response_id")) is not None:
        provider, _, tokens = await find_holder(call, previous)
        size = call.input_size
        call.input_size = replace(size, likely=size.likely + tokens, most=size.most + tokens)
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


async def find_holder(call: Call, response_id: object) -> Holder:
    if name := as_name(response_id):
        if known := await call.runtime.traffic.recall(_key(call, "response", name)):
            return Holder(*orjson.loads(known))
        try:
            line = await call.runtime.ledger.find_response(name, call.tenant.name)
        except LedgerError as error:
            raise gateway_error("ledger_unavailable", str(error)) from None
        if line:
            record = orjson.loads(line)
            made = next(attempt for attempt in record["attempts"] if attempt["response_id"] == name)
            return Holder(made["provider"], record["model"], made["input_tokens"] + made["output_tokens"])
    raise gateway_error(
        "not_found",
        "No stored response of yours has this id. Name one that was made through the gateway with `store` on, "
        "or send the whole conversation as `input`.",
    )


def is_stored(call: Call) -> bool:
    return call.api.name == "responses" and call.request.body.fields.get("store") is not False


async def note_reply(call: Call, attempt: Attempt) -> None:
    """Note what the provider keeps of the reply so far."""
    if attempt.reading.id and is_stored(call) and not attempt.route.bridge.translated:
        attempt.response_id = attempt.reading.id
        usage = charged_usage(call, attempt.reading)
        await _note_holder(call, attempt.route, attempt.reading.id, usage.input_tokens + usage.output_tokens)


async def _note_holder(call: Call, route: Route, response_id: str, tokens: int) -> None:
    """Done before the caller sees the id, since its next call may reach another replica."""
    holder = orjson.dumps([route.target.provider.name, call.request.model, tokens]).decode()
    await call.runtime.traffic.remember(_key(call, "response", response_id), holder, _NOTED_FOR)


def _first_keeper(routes: list[Route]) -> Route:
    if route := next((route for route in routes if route.format == "responses"), None):
        return route
    message = "No target of this model keeps conversations. Send the whole conversation as `input`."
    raise invalid(message, "conversation")


async def _conversation_holder(call: Call, conversation: str, first_choice: Route) -> str:
    """Conversations are made at the provider directly, so one belongs to the first tenant that names it."""
    if not as_name(conversation):
        raise invalid("`conversation` must be a conversation's id, or an object with that `id`.", "conversation")
    runtime, key = call.runtime, _key(call, "conversation", conversation)
    if known := await runtime.traffic.recall(key):
        return known
    claim = conversation, call.tenant.name, first_choice.target.provider.name
    try:
        provider = await runtime.ledger.write(lambda connection: claim_conversation(connection, *claim))
    except LedgerError as error:
        raise gateway_error("ledger_unavailable", str(error)) from None
    if provider is None:
        raise gateway_error("not_found", "No conversation of yours has this id. Check it, or begin another.")
    await runtime.traffic.remember(key, provider, _NOTED_FOR)
    return provider


def _key(call: Call, kind: str, name: str) -> str:
    return orjson.dumps([kind, call.tenant.name, name]).decode()
