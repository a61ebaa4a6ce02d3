"""The data types that every layer shares. This package imports nothing from the rest of the gateway.

Start with `record.py`, the account of one call, which builds on `usage.py` and `money.py`. `errors.py` lists the ways
in which a call can fail, and `chat_request.py` and `answer.py` are the neutral forms used in translation.
"""
