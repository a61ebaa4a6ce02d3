"""What a provider does with a call that the gateway abandons: how fast it writes, and whether it stops.

Both belong to the service and not to its API's format, so they are looked up by host. A target can state its own.
"""

from fnmatch import fnmatch
from typing import NamedTuple

from gateway.config.caches import policy_cache
from gateway.config.policy import AbandonedCalls, Target
from gateway.config.urls import split_url
from gateway.wire.model_rules import rules_for


class HostTraits(NamedTuple):
    tokens_per_second: int = 500  # more than one choice is ever expected to reach
    finishes_abandoned_calls: AbandonedCalls = "none"


# Speeds leave a margin over https://artificialanalysis.ai/models/gpt-oss-120b-low/providers.
# Google's SDK says of `abortSignal` that it does not cancel a request, which is still charged for. The other hosts
# that go on are from "Stream Cancellation" in OpenRouter's API reference.
_HOSTS = {
    "*.googleapis.com": HostTraits(1000, "all"),
    "*bedrock*.amazonaws.com": HostTraits(1000, "all"),
    "*.mistral.ai": HostTraits(500, "all"),
    "*.groq.com": HostTraits(3000, "all"),
    "*.sambanova.ai": HostTraits(3000, "all"),
    "*.cerebras.ai": HostTraits(3000),
    "*.fireworks.ai": HostTraits(1000),
    "*.together.xyz": HostTraits(1000),
    "openrouter.ai": HostTraits(3000, "unstreamed"),
}


@policy_cache(4096)
def traits_of(target: Target, model: str) -> HostTraits:
    host = split_url(target.provider.base_url).hostname or ""
    speed, finishes = next((traits for pattern, traits in _HOSTS.items() if fnmatch(host, pattern)), HostTraits())
    # The fastest hosts run only open models, which a router may send to them. The others it sends to their makers.
    if rules := rules_for(model):
        speed = min(speed, (_HOSTS["*.googleapis.com"] if rules.family == "gemini" else HostTraits()).tokens_per_second)
    return HostTraits(target.max_tokens_per_second or speed, target.finishes_abandoned_calls or finishes)
