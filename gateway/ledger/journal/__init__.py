"""The write-ahead journal, which keeps records safe on local disk until they are in the database.

`files` defines the format. Calls append through `writer`, and the thread in `shipper` hands the lines to `store`, which
books them. `backlog` reads what has not been shipped yet. Start at `writer.py`.
"""
