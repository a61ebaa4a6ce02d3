"""Rate limits, provider pauses and the circuit breaker.

Start with rate_limits.py, which says what a limit is, and costs.py, which says what an attempt takes from each. What
has been used is kept in a `LimitStore` (store.py), either in memory.py or in redis.py. The arithmetic of token buckets
and circuits is in `gateway.rules`.
"""
