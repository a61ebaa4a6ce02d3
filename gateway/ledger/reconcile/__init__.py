"""Compares a provider's export with the ledger, for `gateway reconcile`.

Start at `run.py`. It reads the file with `exports` and the ledger with `booked`, and joins the two in `comparison`.
"""
