"""The one object that carries a call through every phase."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from gateway.config.policy import Key, Model, Target, Tenant
from gateway.model.errors import CallError
from gateway.model.money import Money
from gateway.model.record import Record
from gateway.pipeline.caller import Caller, CallerLeft
from gateway.pipeline.intake import WorkerSlot
from gateway.pipeline.options import Options
from gateway.pipeline.reply import Reply
from gateway.pipeline.request_ids import new_request_id
from gateway.pipeline.runtime import Runtime
from gateway.rules.estimate import InputSize
from gateway.rules.prices import PriceList
from gateway.state.budgets.terms import Spender
from gateway.wire.api import Api
from gateway.wire.bridge import Bridge, ProviderFormat
from gateway.wire.held_context import Reference
from gateway.wire.request import Request


@dataclass(slots=True)
class CapPlan:
    """An attempt's output cap, and the money to reserve for it."""

    tokens: int  # the most that each choice can have
    worst_case: Money
    least_cost: Money | None = None  # with the smallest cap that a budget may lower it to; None: it is not lowered
    is_sent: bool = False  # if not, `tokens` is the model's own maximum
    is_chosen: bool = False  # by the gateway, and not by the caller or the policy
    is_lowered: bool = False  # for lack of money
    tool_uses: int | None = None  # the maximum that is sent for server tools that have none, also for lack of money


@dataclass(slots=True, eq=False)
class Route:
    """A target, as this call would use it."""

    target: Target
    model: str  # the name that the provider is sent
    prices: PriceList
    format: ProviderFormat
    owns_unmarked: bool = True  # whether signatures that the gateway has not sealed are taken to be this provider's
    send_stops: bool = True
    bridge: Bridge = field(init=False)
    fitted_to: Request | None = None  # the request that `bridge` is for
    cap: CapPlan = field(init=False)  # of its latest attempt
    smaller_cap: int | None = None  # to try, since the provider rejected one that the gateway chose
    stated_max_output: int | None = None  # as the provider said then

    @property
    def context_window(self) -> int | None:
        return self.target.context_window or self.target.price_book.context_window(self.model)


def milliseconds(seconds: float) -> float:
    """To one decimal. `round` would go through text for that, which is many times slower."""
    return round(seconds * 10_000) / 10


class Call:
    # Known once the call is identified.
    request: Request
    options: Options
    model: Model
    input_size = InputSize(0, 0)
    stops: tuple[str, ...]
    output_cap: int | None  # for each choice, as the caller or the policy set it; an attempt's may be lower
    most_output = 0  # tokens that the attempt under way can write, in all its choices
    deadline: float
    targets: int  # how many may serve it
    has_fallback = False  # whether another target can be tried if the present attempt fails

    def __init__(self, runtime: Runtime, caller: Caller, api: Api, key: Key, tenant: Tenant) -> None:
        self.runtime = runtime
        self.policy = runtime.policy
        self.caller = caller
        self.api = api
        self.key = key
        self.tenant = tenant
        self.method = "POST"
        self.path: str | None = None  # at the provider, for a call without a body
        self.started = self.received = runtime.clock.now()
        wall_time = runtime.clock.wall()
        self.record = Record(
            request_id=new_request_id(wall_time),
            started_at=wall_time,
            tenant=tenant.name,
            api=api.name,
            outcome="lost",  # until it is settled
            currency=self.policy.currency,
            key_name=key.name,
            cost_center=tenant.cost_center,
            replica=runtime.replica,
            policy_hash=self.policy.digest,
        )
        self.reply = Reply(caller, api, self.record.request_id, runtime.clock)
        self.slot = WorkerSlot(runtime.intake, self.policy, tenant, self.record, runtime.clock)
        self.queued = 0.0
        self.first_choice = True  # false once a budget has moved it to a cheaper model
        self.spender: Spender | None = None  # None: nothing is billed
        self.has_budgets = False
        self.is_capped = False  # one of its budgets refuses calls at its limit
        self.served_by: Route | None = None
        self.unconfirmed_ids: dict[str, Reference] = {}  # that it has claimed, and no provider has yet accepted
        self.interruption: CallError | CallerLeft | None = None
        self.caller_left = False
        self.seconds_to_read_on: Callable[[], float] | None = None  # asks the attempt under way, if the caller leaves
        self._task = asyncio.current_task()

    @property
    def total_timeout(self) -> float:
        return self.model.timeouts.total or (3600 if self.request.stream else 590)

    def interrupt(self, cause: CallError | CallerLeft) -> None:
        """Ends the call wherever it is waiting. It is settled like any other."""
        if self.interruption is None and self._task and self in self.runtime.calls:
            self.interruption = cause
            self._task.cancel()

    def milliseconds_since(self, moment: float) -> float:
        return milliseconds(self.runtime.clock.now() - moment)
