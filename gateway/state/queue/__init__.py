"""Backpressure: the bounded, fair queue in which one worker's calls wait for a rate limit or a pause.

Start with admit.py, which takes one attempt from its first try to a permit or a refusal. lanes.py orders the waiting
calls, scheduler.py wakes them, and capacity.py bounds their number and size.
"""
