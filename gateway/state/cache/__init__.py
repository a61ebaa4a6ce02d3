"""Where cached answers are stored. What is cached, and under which key, is decided in `gateway.pipeline.phases.cache`.

Start with `ResponseCache` in store.py. It has a `CacheBackend` (backend.py), which is either memory.py or redis.py, and
a `SingleFlightGroup` (single_flight.py), in which identical calls wait for one answer.
"""
