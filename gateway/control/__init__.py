"""What runs beside the calls: the rollout guard, overrides, webhooks and the audit trail."""
