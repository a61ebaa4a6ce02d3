"""A route is a provider and an upstream model, however many of the policy's targets lead to it."""

import logging
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from gateway.config.policy import Limits, Policy, Target
from gateway.rules.rate_limits import RateKind, ReportedQuota
from gateway.state.limits.rate_limits import KINDS, RateLimit, key_part, make_limit, make_limits, named_limits

log = logging.getLogger("gateway.state")

MAX_TARGETS = 10_000


@dataclass(slots=True, eq=False)
class TargetState:
    provider: str
    model: str
    scope: str
    is_named: bool  # by the policy. Otherwise a caller chose the name, under a pattern.
    typical_output: float = 500  # a moving average, in tokens
    reported: dict[RateKind, int | None] = field(default_factory=dict)  # the limits that headers have mentioned
    gates: dict[Target, tuple[RateLimit, ...]] = field(default_factory=dict)  # the route's, then its provider's
    mismatches: set[RateKind] = field(default_factory=set)  # those logged

    @property
    def owner(self) -> str:
        return f"model {self.model[:200]} at provider {self.provider}"

    @property
    def label(self) -> str:
        return self.owner if self.is_named else f"model * at provider {self.provider}"

    def health_scope(self, billed: bool) -> str:
        """Counting tokens has its own quota at the provider, so it has its own pause and circuit."""
        return self.scope if billed else self.scope + ":unbilled"

    def learn(self, quotas: Iterable[ReportedQuota]) -> None:
        for kind, limit, _ in quotas:
            if kind not in self.reported or (limit and limit != self.reported[kind]):
                self.reported[kind] = limit
                self.gates.clear()


class TargetTable:
    def __init__(self, policy: Policy) -> None:
        self._routes: OrderedDict[tuple[str, str], TargetState] = OrderedDict()
        self.apply(policy)

    def __iter__(self) -> Iterator[TargetState]:
        return iter(self._routes.values())

    def apply(self, policy: Policy) -> None:
        self._named: dict[tuple[str, str], list[Target]] = {}
        for model in (*policy.models.values(), *(model for _, model in policy.patterns)):
            for target in model.targets:
                if name := target.model or (model.name if model.name in policy.models else None):
                    self._named.setdefault((target.provider.name, name), []).append(target)
        for key, route in list(self._routes.items()):
            route.gates.clear()
            route.is_named = key in self._named
            if route.provider not in policy.providers:
                del self._routes[key]
        for key, targets in self._named.items():
            self.gates(self.find(*key), targets[0])

    def find(self, provider: str, model: str) -> TargetState:
        key = (provider, model)
        if route := self._routes.get(key):
            self._routes.move_to_end(key)
            return route
        scope = f"target:{key_part(provider)}:{key_part(model)}"
        route = self._routes[key] = TargetState(provider, model, scope, key in self._named)
        if len(self._routes) > MAX_TARGETS:
            self._routes.popitem(last=False)
        return route

    def gates(self, route: TargetState, target: Target) -> tuple[RateLimit, ...]:
        if (gates := route.gates.get(target)) is None:
            named = self._named.get((route.provider, route.model), ())
            own = _tightest([target.limits, *(other.limits for other in named)])
            shared = target.provider.limits
            written = make_limits("target", route.scope, route.owner, route.label, own, route.provider)
            by_kind = {gate.kind: gate for gate in written}
            for gate in _reported_gates(route, own, shared):
                by_kind[gate.kind] = replace(gate, learned=True, overruled=by_kind.get(gate.kind))
            gates = route.gates[target] = (*by_kind.values(), *named_limits("provider", route.provider, shared))
        return gates


def _tightest(all_limits: list[Limits]) -> Limits:
    given = [limits for limits in all_limits if limits != Limits()] or all_limits
    return Limits(
        **{kind: min(values) for kind in KINDS if (values := [n for each in given if (n := getattr(each, kind))])},
        burst=min(limits.burst for limits in given),
        token_burst=min(limits.token_burst for limits in given),
    )


def _reported_gates(route: TargetState, own: Limits, shared: Limits) -> Iterator[RateLimit]:
    """Headers speak of one model. They get a bucket of the route's to tighten, so as not to slow the other models."""
    for kind, reported in route.reported.items():
        written = min(filter(None, (getattr(own, kind), getattr(shared, kind))), default=None)
        is_lower = bool(reported and written and reported < written)
        if is_lower and kind not in route.mismatches:
            route.mismatches.add(kind)
            message = "A provider reports a lower limit than the policy has. Calls are paced to the lower one."
            fields = {"target": route.label, "limit": kind, "policy": written, "reported": reported}
            log.warning(message, extra={"fields": fields})
        if (is_lower or not getattr(own, kind)) and (limit := reported if is_lower else written or reported):
            limits = replace(own if getattr(own, kind) else shared, **{str(kind): limit})
            yield make_limit("target", route.scope, route.owner, route.label, kind, limits, route.provider)
