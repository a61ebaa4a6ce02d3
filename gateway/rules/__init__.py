"""Decisions as plain functions. No I/O; time and randomness are arguments."""
