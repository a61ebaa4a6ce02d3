"""The phases of a call."""
