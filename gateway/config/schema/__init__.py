"""Declares the keys that a policy may hold, as dataclasses that pydantic validates. Editors show their descriptions.

Start with `settings.py`, the top level. Each section has a module of its name, and inherits from `policy.py` the keys
that need no compiling. `values.py` defines the types of single values, `readers.py` parses them, and `validation.py`
turns pydantic's errors into faults.
"""
