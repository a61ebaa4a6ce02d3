version: 1
currency: EUR
usd_rate: 0.9
timezone: Europe/Berlin
heartbeat: 10s
budgets: [{limit: 1000, per: month}]

operators:
  sre: {key: gw-fixture-operator-0123456789, role: admin}

providers:
  simulated:
    kind: simulated
    discount: 10%
    limits: {rpm: 6000, tpm: 1000000, concurrency: 100}
    simulation: {first_token: 0, tokens_per_second: 0, seed: 1}

models:
  chat:
    targets: [{provider: simulated, model: simulated-large, price: {input: 2, output: 10}}]
    max_output_tokens: 1000
    retry: {attempts: 2, base: 100ms}
    timeouts: {first_token: 5m}
    stop: ["\n\nUser:"]
    cache: {ttl: 1h, normalise: question}

tenants:
  acme:
    keys:
      - {name: web, key: gw-fixture-acme-0123456789}
      - {name: leaked, key: gw-fixture-leaked-0123456789}
    cost_center: CC-104
    limits: {rpm: 600}
    budgets: [{limit: 50, per: month}, {limit: 2, per: day, each: user}]

prompts:
  faq:
    versions:
      1.0.0: {system: "You answer for {{ company }}."}
      1.1.0: {system: "You answer for {{ company }}. Be brief."}
    rollout: [{version: 1.1.0, percent: 100}, {version: 1.0.0, percent: 0}]
