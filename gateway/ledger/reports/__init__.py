"""The spend report, its parts and its formats."""
