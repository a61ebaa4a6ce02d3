"""Three replicas under mixed calls, while everything around them fails. docs/stress.md describes the run."""
