"""A route is a provider and an upstream model, however many of the policy's targets lead to it."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from gateway.config.policy import Limits, Policy, Target
from gateway.rules.rate_headers import Quota, RateKind
from gateway.state.gates import KINDS, Gate, key_part, make_gate, make_gates, named_gates

MOST_ROUTES = 10_000


@dataclass(slots=True, eq=False)
class Route:
    provider: str
    model: str
    scope: str
    typical_output: float = 500  # a moving average, in tokens
    reported: dict[RateKind, int | None] = field(default_factory=dict)  # the limits that headers have mentioned
    gates: dict[Target, tuple[Gate, ...]] = field(default_factory=dict)  # the route's, then its provider's

    @property
    def owner(self) -> str:
        return f"model {self.model[:200]} at provider {self.provider}"

    @property
    def unbilled_scope(self) -> str:
        """Counting tokens has its own quota at the provider, so it has its own pause and circuit."""
        return self.scope + ":unbilled"

    def learn(self, quotas: Iterable[Quota]) -> None:
        for kind, limit, _ in quotas:
            if kind not in self.reported or (limit and limit != self.reported[kind]):
                self.reported[kind] = limit
                self.gates.clear()


class Routes:
    def __init__(self, policy: Policy) -> None:
        self._routes: OrderedDict[tuple[str, str], Route] = OrderedDict()
        self.apply(policy)

    def __iter__(self) -> Iterator[Route]:
        return iter(self._routes.values())

    def apply(self, policy: Policy) -> None:
        self._named: dict[tuple[str, str], list[Target]] = {}
        for model in (*policy.models.values(), *(model for _, model in policy.patterns)):
            for target in model.targets:
                if name := target.model or (model.name if model.name in policy.models else None):
                    self._named.setdefault((target.provider.name, name), []).append(target)
        for key, route in list(self._routes.items()):
            route.gates.clear()
            if route.provider not in policy.providers:
                del self._routes[key]
        for key, targets in self._named.items():
            self.gates(self.find(*key), targets[0])

    def find(self, provider: str, model: str) -> Route:
        key = (provider, model)
        if route := self._routes.get(key):
            self._routes.move_to_end(key)
            return route
        route = self._routes[key] = Route(provider, model, f"target:{key_part(provider)}:{key_part(model)}")
        if len(self._routes) > MOST_ROUTES:
            self._routes.popitem(last=False)
        return route

    def gates(self, route: Route, target: Target) -> tuple[Gate, ...]:
        if (gates := route.gates.get(target)) is None:
            named = self._named.get((route.provider, route.model), ())
            own = _tightest([target.limits, *(other.limits for other in named)])
            shared = target.provider.limits
            gates = route.gates[target] = (
                *make_gates("target", route.scope, route.owner, own),
                *_reported_gates(route, own, shared),
                *named_gates("provider", route.provider, shared),
            )
        return gates


def _tightest(all_limits: list[Limits]) -> Limits:
    given = [limits for limits in all_limits if limits != Limits()] or all_limits
    return Limits(
        **{kind: min(values) for kind in KINDS if (values := [n for each in given if (n := getattr(each, kind))])},
        burst=min(limits.burst for limits in given),
        token_burst=min(limits.token_burst for limits in given),
    )


def _reported_gates(route: Route, own: Limits, shared: Limits) -> Iterator[Gate]:
    """Headers speak of one model. They get a bucket of the route's to tighten, so as not to slow the other models."""
    for kind, reported in route.reported.items():
        if not getattr(own, kind) and (limit := getattr(shared, kind) or reported):
            limits = replace(shared, **{str(kind): limit})
            yield make_gate("target", route.scope, route.owner, kind, limits, learned=True)
