"""The gateway's only retry loop, and the parts of one attempt at a provider.

Start with `retry_loop.py`, which runs the admit, send and relay phases until a target answers. `state.py` is what they
share. Before an attempt, `output_cap.py` and `cost_bound.py` work out what to reserve.
Afterwards, `metering.py` works out what it cost.
"""
