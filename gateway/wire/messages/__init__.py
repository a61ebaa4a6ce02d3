"""Anthropic's Messages API. Start with `endpoint`."""
