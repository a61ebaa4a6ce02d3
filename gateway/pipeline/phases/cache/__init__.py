"""Answers a call from the cache, or keeps its answer there."""
