"""OpenAI's Chat Completions API, which most other servers also speak. Start with `endpoint`."""
