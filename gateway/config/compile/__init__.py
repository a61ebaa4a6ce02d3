"""Builds the objects of `policy.py` from the validated sections, and checks the references between entries.

Start with `compiler.py`. Each section has a module of its name, and `incremental.py` speeds up reloads.
"""
