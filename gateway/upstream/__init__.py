"""The HTTP transport, and each provider's address, credentials and errors."""
