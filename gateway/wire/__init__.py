"""The API formats and their framing. No I/O."""
