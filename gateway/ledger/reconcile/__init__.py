"""Compares a provider's export with the ledger: `export` reads the file, `books` the ledger, `compare` joins them."""
