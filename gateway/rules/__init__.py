"""The gateway's decisions as pure functions. Nothing here does I/O, and time and randomness are arguments.

The modules are independent, so start with the one that is named for your subject: `prices.py` turns usage into cost,
`rate_limits.py` has the token buckets, `retries.py` the backoff, and `prompts` the canary rollouts.
"""
