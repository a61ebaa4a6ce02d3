"""OpenAI's Responses API. Start with `endpoint`."""
