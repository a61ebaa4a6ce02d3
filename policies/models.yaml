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
    circuit: {failures: 5, probe_every: 3s}     # a failing target is left alone until a probe succeeds
    stop: ["\n\nUser:"]                 # the answer ends here, whether or not the provider obeys

  faq:
    targets:
      - provider: simulated
        model: simulated-large
        price: {input: 2, output: 10}
    # For calls with temperature 0. `shared` lets one tenant's users have each other's answers.
    cache: {ttl: 1h, normalise: question, shared: true}

  summaries:
    targets:
      - provider: simulated-strict
        model: simulated-medium
        price: {input: 1, output: 5}
    batch_max_wait: 2m                  # how long a call with `priority: batch` may queue for the provider's quota

  embeddings:
    targets:
      - provider: simulated
        model: simulated-embedding
        price: {input: 0.02}
