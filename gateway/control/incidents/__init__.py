"""Incident controls: what operators do in an incident without editing the policy.

Start reading at `controls.py`, which stores each change in the ledger as an override. `sync.py` applies the overrides
in every worker. `online.py` makes the controls for a running worker, and `offline.py` for a command.
"""
