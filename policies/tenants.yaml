# yaml-language-server: $schema=policy.schema.json
# Who may call. Spend is reported by tenant.
tenants:
  acme:
    # `gateway demo` makes up this key for each run. In a policy of your own, list the `sha256:` line that
    # `gateway keys new acme` prints, so that the file holds no secret.
    keys:
      - {name: demo, key: "${DEMO_KEY}"}
    models: [chat, embeddings]          # leave it out to allow all
    cost_center: CC-104
    limits: {rpm: 300, tpm: 500000, concurrency: 50}
    # A limit for each end user. All calls that name no user count as one user, and would share these 60.
    # user_limits: {rpm: 60}
