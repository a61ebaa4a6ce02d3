"""From each section as it is written to what `policy.py` describes, noting the faults that span entries."""
