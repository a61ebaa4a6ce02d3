"""What the ledger stores about prompts and their canary rollouts.

`versions` keeps what was served, `stages` the current shares, and `rollbacks` what is rolled back. The rollout guard
follows the schedule in `looks` and reads calls through `observations`. `report` and `table` compare versions for a
person. Start at `rollbacks.py`. Functions take a connection, so that commands and workers can share them.
"""
