import os
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from random import random
from typing import Protocol

from gateway.config.policy import Policy
from gateway.config.reload import RefusedReload
from gateway.ledger.ledger import Ledger
from gateway.ledger.session_revocations import SessionRevocations
from gateway.model.clock import Clock
from gateway.model.errors import CallError
from gateway.model.record import Record
from gateway.pipeline.overrides import ActiveOverrides
from gateway.pipeline.provider_state.ownership import IdOwners
from gateway.pipeline.rollouts import RolloutState
from gateway.pipeline.worker_capacity import WorkerCapacity
from gateway.state.cache.store import ResponseCache
from gateway.state.controller import AdmissionController
from gateway.telemetry.hooks import CompletionHook
from gateway.telemetry.metrics.recorder import Metrics
from gateway.upstream.client import ProviderClient


class CallInFlight(Protocol):
    """What shutdown, reload and the journal need of a `Call`."""

    policy: Policy
    record: Record

    def interrupt(self, cause: CallError) -> None: ...


@dataclass(slots=True)
class Runtime:
    """What the calls of one worker share."""

    policy: Policy  # replaced at a reload; each call keeps the one that it began with
    upstreams: ProviderClient
    admission: AdmissionController
    cache: ResponseCache
    ledger: Ledger
    metrics: Metrics
    completion_hooks: list[CompletionHook]
    clock: Clock = field(default_factory=Clock)
    chance: Callable[[], float] = random
    rollouts: RolloutState = field(default_factory=RolloutState)
    overrides: ActiveOverrides = field(default_factory=ActiveOverrides)
    refused_reload: RefusedReload | None = None  # until a reload succeeds
    session_revocations: SessionRevocations = field(default_factory=SessionRevocations)
    replica: str = field(default_factory=lambda: f"{socket.gethostname()}:{os.getpid()}")
    capacity: WorkerCapacity = field(default_factory=WorkerCapacity)
    calls: set[CallInFlight] = field(default_factory=set)
    ready: bool = True  # false from the start of a shutdown, while calls may still be served
    draining: bool = False
    id_owners: IdOwners = field(init=False)

    def __post_init__(self) -> None:
        self.id_owners = IdOwners(self.ledger, self.admission)
