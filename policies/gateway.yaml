# yaml-language-server: $schema=policy.schema.json
# An example policy, which `gateway demo` serves. Every YAML file in this folder is part of it.
# `gateway check` validates an edit, and a running gateway picks it up within 3 seconds.
version: 1

currency: USD
timezone: UTC       # report days follow it

# Limits are kept in this process. To share them between workers and replicas, name a Redis, and run `gateway serve`:
# state: redis://127.0.0.1:6379/0
