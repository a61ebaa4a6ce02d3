# yaml-language-server: $schema=policy.schema.json
# Prompts that the gateway adds to a call. A caller asks for this one with, in the body:
#   "gateway": {"prompt": "support-answer", "user": "u-17", "variables": {"company": "Acme"}}
prompts:
  support-answer:
    versions:                           # one that has served calls cannot change: add another
      1.0.0:
        system: You answer for {{ company }}.
      1.1.0:                            # the demo's bad version: its long text is paid for on every call
        system: {file: prompts/support-answer-1.1.0.md}
        parameters: {max_tokens: 400}
    rollout:                            # each user keeps one version; the last entry is the stable one
      - {version: 1.1.0, percent: 25}
      - {version: 1.0.0, percent: 75}
    guard: true                         # rolls 1.1.0 back if it is worse; see `gateway prompts report support-answer`
