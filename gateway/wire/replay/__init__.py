"""Turns a stream into a whole reply and back, so that a cached answer serves either kind of call."""
