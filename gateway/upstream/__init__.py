"""Calls providers through httpx, and interprets their failures.

Start with `client.py`, which builds and signs each request. `transport.py` carries it over aiohttp's connection pool,
and `failures.py` decides what an error means. What is known about each provider is in `gateway.providers`.
"""
