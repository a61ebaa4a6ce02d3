"""Turns a stream into a whole reply and back, so that a cached answer serves both kinds of call.

Start with `Replay` in base.py, which each format implements in its own module. embeddings.py splits and joins batches
of vectors, which are cached one by one.
"""
