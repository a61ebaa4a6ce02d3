"""Read-only passes over a request: how large it is, what it names, what it asks of its provider, and its cache key.

Start with `input_size`. The passes find their way by `known_fields`, which joins the layouts of all formats.
"""
