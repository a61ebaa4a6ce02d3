"""The path of a call about a response that a provider keeps: retrieving, cancelling or deleting it."""

from urllib.parse import parse_qsl, quote, urlencode

from gateway.model.errors import invalid
from gateway.pipeline.call import Call
from gateway.pipeline.models import choose_model
from gateway.pipeline.phases.parse import parse_options, use_request
from gateway.pipeline.phases.route import find_routes
from gateway.pipeline.provider_state.affinity import at_provider, find_stored_response
from gateway.pipeline.run import serve
from gateway.wire.body import Body
from gateway.wire.json import dump

_PASSED_ON = frozenset({"include", "include[]", "after", "before", "limit", "order"})
_LONGEST_QUERY = 2048  # URLs are cached, and one that is too long to send would count against the provider.


async def stored_response_call(call: Call, *, method: str, response_id: str, action: str, query: str) -> None:
    parameters = parse_qsl(query)
    if ("stream", "true") in parameters:
        raise invalid("Only background responses can be streamed again, and those are not served. Remove `stream`.")
    provider, model, _ = await find_stored_response(call, response_id)
    use_request(call, call.endpoint.read_request(Body(dump({"model": model}))))
    parse_options(call)
    choose_model(call)
    passed = urlencode([(name, value) for name, value in parameters if name in _PASSED_ON])
    if len(passed) > _LONGEST_QUERY:
        raise invalid(f"The query is longer than {_LONGEST_QUERY:,} characters. Check `include`, `after` and `before`.")
    call.method = method
    call.path = f"/responses/{quote(response_id, safe='')}{action}{'?' if passed else ''}{passed}"
    await serve(call, at_provider(call, find_routes(call), provider)[:1])
