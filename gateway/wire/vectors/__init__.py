"""OpenAI's embeddings, served by providers with APIs of their own."""
