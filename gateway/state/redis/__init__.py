"""The one layer through which limits, budgets and the cache reach Redis, built on redis-py's asyncio client.

Start with connection.py, which keeps a client connected. batcher.py sends the operations of concurrent calls in one
round trip. session.py adds what limits and budgets share: notices, a heartbeat, and one Lua script, whose parts are
limits.lua, budgets.lua and batch.lua. The cache has a connection of its own, so large values cannot delay admission.
"""
