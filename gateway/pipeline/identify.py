"""The first phase: read the request and its options."""

from gateway.pipeline.call import Call
from gateway.pipeline.options import read_options
from gateway.pipeline.threads import sparing_the_loop
from gateway.wire.body import Body
from gateway.wire.request import Request


async def identify(call: Call, raw: bytes) -> None:
    call.received = call.runtime.clock.now()
    use_request(call, await sparing_the_loop(len(raw), _read, call, raw))
    identify_user(call)


def use_request(call: Call, request: Request) -> None:
    """From here on, this is the request that attempts are made from."""
    call.request = request
    call.record.model, call.record.stream = request.model, request.stream


def identify_user(call: Call) -> None:
    call.options = read_options(call.caller.headers, call.request.body.fields)
    call.record.user, call.record.tags = call.options.user, call.options.tags


def _read(call: Call, raw: bytes) -> Request:
    return call.api.read_request(Body(raw))
