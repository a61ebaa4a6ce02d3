"""The one object that carries a call through every phase."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass, field

from gateway.config.policy import Key, Model, Target, Tenant
from gateway.model.errors import CallError
from gateway.model.money import Money
from gateway.model.record import Record
from gateway.pipeline.downstream import ClientDisconnected, Downstream
from gateway.pipeline.options import CallOptions
from gateway.pipeline.reply import ReplyWriter
from gateway.pipeline.runtime import Runtime
from gateway.pipeline.worker_capacity import WorkerSlot
from gateway.rules.estimate import InputSize
from gateway.rules.prices import PriceList
from gateway.state.budgets.types import Spender
from gateway.wire.endpoint import Endpoint, ProviderFormat
from gateway.wire.request import ParsedRequest
from gateway.wire.scan.references import Reference
from gateway.wire.translate.base import Translator


@dataclass(slots=True)
class OutputCapPlan:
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
    owns_bare_signatures: bool = (
        True  # whether signatures that the gateway has not sealed are taken to be this provider's
    )
    send_stops: bool = True
    translator: Translator = field(init=False)
    translated_request: ParsedRequest | None = None  # the request that `bridge` is for
    cap: OutputCapPlan = field(init=False)  # of its latest attempt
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
    request: ParsedRequest
    options: CallOptions
    model: Model
    input_size = InputSize(0, 0)
    stops: tuple[str, ...]
    output_cap: int | None  # for each choice, as the caller or the policy set it; an attempt's may be lower
    max_attempt_output = 0  # tokens that the attempt under way can write, in all its choices
    deadline: float
    targets: int  # how many may serve it
    has_fallback = False  # whether another target can be tried if the present attempt fails

    def __init__(self, runtime: Runtime, downstream: Downstream, endpoint: Endpoint, key: Key, tenant: Tenant) -> None:
        self.runtime = runtime
        self.policy = runtime.policy
        self.downstream = downstream
        self.endpoint = endpoint
        self.key = key
        self.tenant = tenant
        self.method = "POST"
        self.path: str | None = None  # at the provider, for a call without a body
        self.started = self.received_at = runtime.clock.now()
        wall_time = runtime.clock.wall()
        self.record = Record(
            request_id=new_request_id(wall_time),
            started_at=wall_time,
            tenant=tenant.name,
            api=endpoint.name,
            outcome="lost",  # until it is settled
            currency=self.policy.currency,
            key_name=key.name,
            cost_center=tenant.cost_center,
            replica=runtime.replica,
            policy_hash=self.policy.digest,
        )
        self.reply = ReplyWriter(downstream, endpoint, self.record.request_id, runtime.clock)
        self.slot = WorkerSlot(runtime.capacity, self.policy, tenant, self.record, runtime.clock)
        self.queued_seconds = 0.0
        self.is_first_choice = True  # false once a budget has moved it to a cheaper model
        self.spender: Spender | None = None  # None: nothing is billed
        self.has_budgets = False
        self.is_capped = False  # one of its budgets refuses calls at its limit
        self.served_by: Route | None = None
        self.unconfirmed_ids: dict[str, Reference] = {}  # that it has claimed, and no provider has yet accepted
        self.interruption: CallError | ClientDisconnected | None = None
        self.disconnected = False
        self.seconds_to_read_on: Callable[[], float] | None = None  # asks the attempt under way, if the caller leaves
        self._task = asyncio.current_task()

    @property
    def total_timeout(self) -> float:
        return self.model.timeouts.total or (3600 if self.request.stream else 590)

    def interrupt(self, cause: CallError | ClientDisconnected) -> None:
        """Ends the call wherever it is waiting. It is settled like any other."""
        if self.interruption is None and self._task and self in self.runtime.calls:
            self.interruption = cause
            self._task.cancel()

    def milliseconds_since(self, moment: float) -> float:
        return milliseconds(self.runtime.clock.now() - moment)


_DIGITS = 20
_AT_ONCE = 256  # Asking the system for each would hand the interpreter's lock to any thread that wants it.

_unused: list[str] = []
os.register_at_fork(after_in_child=_unused.clear)


def new_request_id(wall_time: float) -> str:
    """Ordered by time, so that the ledger's index grows at one end."""
    if not _unused:
        _unused.extend(os.urandom(_AT_ONCE * _DIGITS // 2).hex(" ", _DIGITS // 2).split())
    return f"req_{int(wall_time * 1000):012x}{_unused.pop()}"
