"""Pydantic models of every key that a policy may hold. Their descriptions are what an editor shows.

Start with `settings.py`, the top level. Each section has a module of its name. `values.py` defines the types of single
values, `readers.py` parses them, and `validation.py` turns pydantic's errors into faults.
"""
