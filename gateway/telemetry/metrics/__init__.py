"""Prometheus metrics. Start reading at `catalogue.py`, which defines them, and `recorder.py`, which holds them.

prometheus-client formats them, through a custom collector. Its own `Counter` and its multiprocess mode are not used:
they add money up in floats, and that mode is switched on for the whole process by an environment variable, which would
also affect an application that mounts the gateway.
"""
