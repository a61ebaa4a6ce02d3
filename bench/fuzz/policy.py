"""The policy's loader, from the bytes of a file to compiled objects."""

import json
from pathlib import Path
from zlib import crc32

import yaml

from bench.fuzz.target import Target, scratch_folder
from bench.fuzz.trees import ODD, TreeMutator, words_in
from gateway.config.faults import PolicyError
from gateway.config.loader import load_policy, load_prompts, load_report_settings

SECRET = "never-0f3a9c1e7b5d-shown"
# Each seed tries one part of the schema beside the least that makes a policy, since the time goes by the entry.
_LEAST = {
    "providers": "{p: {kind: simulated}}",
    "models": "{m: {targets: [{provider: p, price: free}]}}",
    "tenants": "{t: {keys: [gw-0123456789abcdefghij]}}",
}
_PARTS = [
    {"timezone": "Asia/Kolkata", "currency": "EUR", "usd_rate": "0.9"},
    {"state": "redis://127.0.0.1:6379/0", "ledger": "postgresql://u:${SECRET}@a.invalid/books"},
    {"webhook": '{url: "https://a.invalid/hook", secret: "${SECRET}"}'},
    {"operators": '{o: {key: "${SECRET}", role: admin}}'},
    {"providers": '{p: {kind: openai, api_key: "${SECRET}", limits: {rpm: 60, tpm: 200000, burst: 1s}}}'},
    {"providers": '{p: &p {kind: compatible, base_url: "https://a.invalid/v1"}, q: {<<: *p, headers: {x-a: b}}}'},
    {"providers": "{p: {kind: simulated, simulation: {first_token: 300ms, error_rate: 1%}}}"},
    {"providers": '{p: {kind: vertex, project: a, region: eu, api_key: "${SECRET}"}}'},
    {"providers": '{p: {kind: azure, base_url: "https://a.invalid", api_version: "2025-01-01", api_key: "${SECRET}"}}'},
    {
        "providers": '{p: {kind: openai, api_key: "${SECRET}"}}',
        "models": '{"gpt-*": {targets: [{provider: p}, {provider: p, model: gpt-4o}]}}',
    },
    {"models": "{m: {targets: [{provider: p, model: u, weight: 1, price: {input: 2, output: 0.5, cache_read: 0.1}}]}}"},
    {
        "models": """
  m:
    targets: [{provider: p, price: free}]
    retry: {attempts: 3, base: 500ms}
    timeouts: {first_token: 30s}
    cache: {ttl: 1h, normalise: question}
    stop: ["\\n\\nUser:"]"""
    },
    {"tenants": '{t: {keys: ["${KEY:-gw-0123456789abcdefghij}"], budgets: [{limit: 5, per: day, each: user}]}}'},
    {"budgets": "{limit: 5, per: month, downgrade: {at: 80%, model: m}}"},
    {
        "models": "{m: {targets: [{provider: p, price: free}], prompt: a}}",
        "prompts": '{a: {versions: {1.0.0: {system: "{% if a %}{{ a | upper }}{% endif %}"}}}}',
    },
    {
        "prompts": """
  a:
    versions:
      1.0.0: {system: Answer.}
      1.1.0: {system: Be brief., parameters: {max_tokens: 400, temperature: 0.5}}
    rollout: [{version: 1.1.0, percent: 10}, {version: 1.0.0, percent: 90}]
    guard: true"""
    },
]
SEEDS = ["".join(f"{name}: {text}\n" for name, text in (_LEAST | part).items()).encode() for part in _PARTS]
# The other two repeat parts of the first.
_LOADERS = (*[load_policy] * 6, load_report_settings, load_prompts)
_VALUES = ["1e999999", "1e-999999", "NaN", "0s", "0%", "101%", "9" * 18, "9" * 18 + "h", "9999-12-31", "0001-01-01"]
_VALUES += ["*", "[", "http://[", ":99999", "${", "{{", "{{ 1/0 }}", "{% for %}", "1.0", "@", "٣", "\\"]
_YAML = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_folder = scratch_folder()
_mutate_json = TreeMutator([yaml.safe_load(seed) for seed in SEEDS], words_in("config"), ODD + _VALUES)


def check(data):
    if b"file" in data.replace(b"\0", b""):  # a policy can name other files, and this one must not
        return
    path = Path(_folder.name, "policy.yaml")
    path.write_bytes(data)
    load = _LOADERS[crc32(data) % len(_LOADERS)]
    try:
        shown = getattr(load(path, {"SECRET": SECRET}), "warnings", "")
    except PolicyError as error:
        assert error.faults and all(fault.message and fault.file for fault in error.faults)
        shown = error
    assert SECRET.encode() not in str(shown).encode()


def mutate(data, random):
    try:
        document = json.loads(data) if data.startswith(b"{") else yaml.load(data, _YAML)
        return _mutate_json(json.dumps(document), random)  # JSON is YAML too
    except (yaml.YAMLError, TypeError):
        raise ValueError("not YAML") from None


TARGETS = {"policy": Target(check, SEEDS, mutate, most_bytes=600)}
