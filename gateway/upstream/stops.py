"""Which stop sequences a provider is told about. That only saves tokens: the gateway enforces all of them itself."""

import re
from collections import OrderedDict

from gateway.config.policy import Target
from gateway.upstream.kinds import DIALECTS

# OpenAI's reasoning models answer 400 to any `stop`, whoever serves them.
_TAKES_NONE = re.compile(r"(?:.*/)?(?:o\d|gpt-(?:[5-9]|\d\d)(?!.*turbo))", re.IGNORECASE)
_REMEMBERED = 4096


class StopSupport:
    def __init__(self) -> None:
        self._refused: OrderedDict[tuple[str, str], None] = OrderedDict()

    def accepted(self, target: Target, model: str, stops: tuple[str, ...]) -> tuple[str, ...]:
        if not stops or (target.provider.name, model) in self._refused:
            return ()
        dialect = DIALECTS[target.provider.kind]
        most = target.max_stops
        if most is None:
            most = 0 if _TAKES_NONE.match(model) else target.provider.max_stops or dialect.max_stops
        return tuple(stop for stop in stops if dialect.takes_blank_stops or stop.strip())[:most]

    def note_refusal(self, target: Target, model: str) -> None:
        self._refused[target.provider.name, model] = None
        if len(self._refused) > _REMEMBERED:
            self._refused.popitem(last=False)
