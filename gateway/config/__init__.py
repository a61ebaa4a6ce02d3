"""Loads the policy from its YAML files, validates it, and reloads it when the files change.

Start with `policy.py`, which defines the compiled policy that the rest of the gateway reads, and then `loader.py`. A
load has three steps: `source` parses the files, `schema` validates each value, and `compile` builds the objects and
checks the references between them. `prices` finds each target's prices, and `reload.py` watches the files.
"""
