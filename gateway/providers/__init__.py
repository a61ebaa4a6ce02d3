"""What is known about each provider: its addresses, how it takes a key, the APIs it speaks, and its quirks. No I/O.

Start with `adapter.py`. `registry.py` lists the adapters, one for each `kind` in the policy, and `presets.py` is the
table of servers that only imitate OpenAI. docs/adding-a-provider.md works through an example of each.
"""
