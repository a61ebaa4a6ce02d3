# yaml-language-server: $schema=policy.schema.json
# The names that callers send as `model`, and what serves each.
models:
  chat:
    targets:                            # tried in order
      - provider: simulated
        model: simulated-large
        # Per million tokens, and invented. For a real model, leave it out to get the catalogue's.
        price: {input: 2, output: 10, cache_read: 0.20, cache_write: 2.50, cache_write_1h: 4}
      - provider: simulated-backup
        model: simulated-small
        price: {input: 0.50, output: 2}
    max_output_tokens: 4096
    timeouts: {first_token: 30s, idle: 30s}
    stop: ["\n\nUser:"]                 # the answer ends here, whether or not the provider obeys

  embeddings:
    targets:
      - provider: simulated
        model: simulated-embedding
        price: {input: 0.02}
