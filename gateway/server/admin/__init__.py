"""The operators' API under /admin, and /metrics.

Start reading at `routes.py`. Its one table of operations yields both the Starlette routes and the OpenAPI description.
To add an operation, write its fields and its handler in the module of its topic, and add a line to that table.
"""
