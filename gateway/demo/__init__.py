"""The story that `gateway demo` tells. It is an ordinary HTTP client of the gateway, and says only what it saw."""
