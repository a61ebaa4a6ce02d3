# yaml-language-server: $schema=policy.schema.json
# Who runs the gateway. An operator's key cannot call a model.
operators:
  demo:
    key: ${DEMO_OPERATOR_KEY}           # `gateway demo` makes up this one too
    role: admin                         # admin, viewer or metrics
