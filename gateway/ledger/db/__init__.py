"""The ledger's SQL database, in SQLite or PostgreSQL.

Start at `schema.py` for the tables and `database.py` for transactions and migration. `rows` turns a record into table
rows, and `rollups` keeps the daily sums. Everything here blocks, so a worker calls it through `executor`.
"""
