# yaml-language-server: $schema=policy.schema.json
# Where calls can go. These two are simulated inside the gateway: they need no key, and their answers are made up.
providers:
  simulated:
    kind: simulated
    limits: {rpm: 600, tpm: 1000000}    # the gateway paces calls to stay under these
    simulation:
      first_token: 300ms
      tokens_per_second: 80
      error_rate: 0%                    # raise it to watch calls fall back

  simulated-backup:
    kind: simulated
    simulation: {first_token: 600ms, tokens_per_second: 50}

  # Real ones look like this:
  # openai:
  #   kind: openai
  #   api_key: ${OPENAI_API_KEY}
  #   limits: {rpm: 500, tpm: 200000}
  # local:
  #   kind: compatible
  #   base_url: http://127.0.0.1:8000/v1
