"""What chat completions and Responses have in common: `common.py` for requests, and `usage.py` for replies."""
