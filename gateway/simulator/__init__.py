"""A stand-in provider for the demo, the tests and the benchmarks.

It shares no parser and no bucket with the gateway, so that it is an independent check on them.
"""
