"""Keeps invented calls away from real data, and each run away from the last."""

import tempfile
from datetime import UTC, datetime
from pathlib import Path

from gateway.config.faults import PolicyError
from gateway.config.policy import Policy

_SHARED_WITH_OTHERS = ("ledger", "state", "cache_store", "webhook", "tracing")


def new_run_folder(data_dir: Path) -> Path:
    """An empty one, so that no rollback or spent budget carries over and nothing has to be deleted. Raises OSError."""
    runs = data_dir / "demo"
    runs.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=f"{datetime.now(UTC):%Y%m%d-%H%M%S}-", dir=runs))


def refuse_shared_services(policy: Policy) -> None:
    if named := ", ".join(f"`{name}`" for name in _SHARED_WITH_OTHERS if getattr(policy, name)):
        raise PolicyError(
            f"The example policy now sets {named}, where the demo's invented calls would mix with real ones. "
            "Remove that, or run this policy with `gateway serve`."
        )
