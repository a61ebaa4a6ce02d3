"""The rules for versioned prompts: templates, canary rollouts, and the statistics that compare versions.

Start with `rollout.py`, which assigns a version to a call. `guard.py` decides on automatic rollbacks, `comparison.py`
computes the reports, and `verdict.py` puts both into words.
"""
