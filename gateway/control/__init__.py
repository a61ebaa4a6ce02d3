"""What runs beside the calls, off their path. `server/services.py` starts all of it, and is where to start reading.

`prompts/` guards canary rollouts, `incidents/` lets operators override the policy, and `reports/` runs heavy queries in
other processes. The modules at the top send webhooks, read gauges and journal waiting calls.
"""
