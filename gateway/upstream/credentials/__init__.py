"""Credentials that expire. Each cloud's library is imported only when a provider uses it."""
