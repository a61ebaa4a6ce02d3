"""Budgets: what is spent and held, what the ledger says, who waits, and who is told."""
