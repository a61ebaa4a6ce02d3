"""Which stop sequences a provider is told about. That only saves tokens: the gateway enforces all of them itself."""

import re
from collections import OrderedDict

from gateway.config.caches import policy_cache
from gateway.config.policy import Target
from gateway.upstream.kinds import DIALECTS

# OpenAI's reasoning models answer 400 to any `stop`, whoever serves them.
_TAKES_NONE = re.compile(r"(?:.*/)?(?:o\d|gpt-(?:[5-9]|\d\d)(?!.*turbo))", re.IGNORECASE)
_REMEMBERED = 4096


class StopSupport:
    def __init__(self) -> None:
        self._refused: OrderedDict[tuple[str, str], None] = OrderedDict()

    def accepted(self, target: Target, model: str, stops: tuple[str, ...]) -> tuple[str, ...]:
        return _takes(target, model, stops) if stops and (target.provider.name, model) not in self._refused else ()

    def note_refusal(self, target: Target, model: str) -> None:
        self._refused[target.provider.name, model] = None
        if len(self._refused) > _REMEMBERED:
            self._refused.popitem(last=False)


@policy_cache(256)
def _takes(target: Target, model: str, stops: tuple[str, ...]) -> tuple[str, ...]:
    dialect = DIALECTS[target.provider.kind]
    most = target.max_stops
    if most is None:
        most = 0 if _TAKES_NONE.match(model) else target.provider.max_stops or dialect.max_stops
    return tuple(stop for stop in stops if dialect.takes_blank_stops or stop.strip())[:most]
