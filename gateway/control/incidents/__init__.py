"""What operators do in an incident without editing the policy. `Desk` makes a change, and every worker follows."""

from gateway.control.incidents.sync import sync_overrides

__all__ = ["sync_overrides"]
