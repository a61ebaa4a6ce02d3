"""The policy: its schema, loader and reload."""
