"""What operators do in an incident without editing the policy. `Desk` makes a change, and every worker follows."""

from gateway.control.incidents.follower import incident_control

__all__ = ["incident_control"]
