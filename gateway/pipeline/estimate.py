"""Measures a call's input, and bounds what the call can cost."""

from gateway.model.money import Money
from gateway.pipeline.call import Call, Route
from gateway.pipeline.threads import sparing_the_loop
from gateway.rules.prices import worst_case
from gateway.wire.measure import measure_input
from gateway.wire.premiums import asked_tiers, asks_for_media


async def measure(call: Call) -> None:
    """Once the request holds what will be sent."""
    body = call.request.body
    call.input_size = await sparing_the_loop(body.size, measure_input, body)


def cost_bound(call: Call, route: Route, output_tokens: int, seconds: float | None = None) -> Money:
    """Return the most that an attempt can cost if all its choices together have `output_tokens`.

    `seconds` is how long the attempt ran, if it has ended early.
    """
    fields = call.request.body.fields
    # Google's image and speech models answer in that form unasked.
    media = (
        call.input_size.has_attachments or asks_for_media(fields) or "-image" in route.model or "-tts" in route.model
    )
    tiers = asked_tiers(fields) or ("",)
    return max(worst_case(call.input_size.most, output_tokens, route.prices, tier, media=media) for tier in tiers)
