"""What the ledger keeps about prompts. Functions take a connection, so that commands and workers share them."""
