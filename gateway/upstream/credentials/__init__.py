"""Cloud credentials that expire, for providers that have no API key.

Start with `refresher.py`. Each cloud is a module with an `open_source` function, and is imported only when a provider
uses it, because its library is an optional extra.
"""
