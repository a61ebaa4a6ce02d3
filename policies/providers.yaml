# yaml-language-server: $schema=policy.schema.json
# Where calls can go. These three are simulated inside the gateway: they need no key, and their answers are made up.
providers:
  simulated:
    kind: simulated
    limits: {rpm: 6000, tpm: 2000000}   # the gateway paces calls to stay under these
    simulation:
      first_token: 300ms
      tokens_per_second: 200
      error_rate: 0%                    # raise it to watch calls fall back

  simulated-backup:
    kind: simulated
    simulation: {first_token: 500ms, tokens_per_second: 150}

  simulated-strict:
    kind: simulated
    limits: {rpm: 540}                  # a tenth under its quota; remove this to see its 429s
    simulation:
      rpm: 600                          # the provider's own quota, which it enforces by the second
      tokens_per_second: 200

  # Real ones look like this:
  # openai:
  #   kind: openai
  #   api_key: ${OPENAI_API_KEY}
  #   limits: {rpm: 500, tpm: 200000}
  # local:
  #   kind: compatible
  #   base_url: http://127.0.0.1:8000/v1
