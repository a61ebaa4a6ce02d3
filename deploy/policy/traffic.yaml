# yaml-language-server: $schema=../../policies/policy.schema.json
# Replace this with your own providers, models and tenants. As it stands, answers and prices are made up.
providers:
  simulated:
    kind: simulated
    simulation: {first_token: 300ms, tokens_per_second: 80}

models:
  chat:
    targets:
      - {provider: simulated, model: simulated-large, price: {input: 2, output: 10}}

tenants:
  acme:
    keys:
      - {name: first, key: "${TENANT_KEY}"}
    budgets:
      - {limit: 100, per: month}
