"""A reload reuses what has not changed, and must still give the same result as a fresh load."""

import time
import weakref
from contextlib import closing

import pytest
import yaml

from gateway.config.compile.incremental import CompileCache
from gateway.config.compile.keys import hash_key
from gateway.config.faults import PolicyError
from gateway.config.loader import compile_document, read_document
from gateway.config.reload import PolicySource
from gateway.config.source import document
from tests.config.policies import KEY

FILES = {
    "base.yaml": """
timezone: UTC
queue: {max_calls: 7}
providers: {p: {kind: simulated}, q: {kind: simulated}}
models:
  m: {targets: [{provider: p, price: free}]}
  cheap: {targets: [{provider: p, price: free}]}
  other: {targets: [{provider: p, price: free}]}
""",
    "tenants.yaml": f"""
tenants:
  acme:
    keys: [{{key: "{hash_key("one")}", name: first, expires: 2999-01-01}}, "${{KEY}}"]
    models: [m, cheap, other]
    providers: [p]
    prompts: [plain, filed]
    limits: &limits {{rpm: "${{RPM}}"}}
    budgets: {{limit: 5, per: day, key: first, downgrade: {{at: 80%, model: cheap}}}}
  beta: {{keys: "{hash_key("two")}", limits: *limits, budgets: {{limit: 1, per: day, alerts: 0.8}}}}
  gamma: {{keys: "{hash_key("three")}", user_limits: *limits}}
""",
    "prompts.yaml": """
prompts:
  plain: {versions: {1.0.0: {system: "Hello {{ name }}", model: other}}}
  filed: {versions: {1.0.0: {system: {file: system.txt}}}}
  turns: {versions: {1.0.0: {messages: {role: user, content: {file: system.txt}}}}}
  fielded: {versions: {1.0.0: {fields: {chat: {n: 1}}}}}
  pinned: {versions: {1.0.0: {system: Hi}}, pins: {version: 1.0.0, tenants: gamma}}
""",
    "system.txt": "From a file.",
}
ENVIRON = {"KEY": KEY, "RPM": "60"}


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def load_with(cache, folder):
    with closing(read_document(folder, ENVIRON, cache)) as parsed:
        return compile_document(parsed, cache)


def outcome(folder, environ, cache=None):
    cache = cache or CompileCache()
    try:
        with closing(read_document(folder, environ, cache)) as parsed:
            policy, named = compile_document(parsed, cache), parsed.referenced_files
    except PolicyError as error:
        return error.faults
    versions = [
        (name, prompt.shares, prompt.pins, version.content, version.defined_at)
        for name, prompt in policy.prompts.items()
        for version in prompt.versions.values()
    ]
    assert all(key.owner is policy.tenants[key.owner.name] for key in policy.keys.values())
    return repr(policy.tenants), repr(policy.keys), versions, policy.queue, policy.warnings, policy.digest, list(named)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("base.yaml", "UTC", "Asia/Tokyo"),
        ("base.yaml", "  cheap:", "  dear:"),
        ("base.yaml", "  other:", "  another:"),
        ("base.yaml", "provider: p", "provider: q"),
        ("base.yaml", "{p: {kind", "{r: {kind"),
        ("tenants.yaml", ', "${KEY}"', ""),
        ("tenants.yaml", hash_key("two"), hash_key("three")),
        ("tenants.yaml", "name: first", "name: second"),
        ("tenants.yaml", "rpm:", "tpm:"),
        ("tenants.yaml", "gamma:", "delta:"),
        ("tenants.yaml", "[m, cheap, other]", "[m, cheap]"),
        ("tenants.yaml", "tenants:", "\n\ntenants:"),
        ("tenants.yaml", "    providers: [p]", "    providers: [p]\n    providers: [p]"),
        ("prompts.yaml", "prompts:", "\n\nprompts:"),
        ("prompts.yaml", "plain:", "simple:"),
        ("prompts.yaml", "Hello", "Hello {{"),
        ("prompts.yaml", "n: 1", 'n: "1"'),
        ("system.txt", "From", "Still from"),
    ],
)
def test_an_edit_and_its_undoing_give_the_result_of_a_fresh_load(folder, name, old, new):
    cache = CompileCache()
    before = outcome(folder, ENVIRON, cache)
    edit(folder / name, old, new)
    assert outcome(folder, ENVIRON, cache) == outcome(folder, ENVIRON, cache) == outcome(folder, ENVIRON) != before
    (folder / name).write_text(FILES[name])
    assert outcome(folder, ENVIRON, cache) == before


@pytest.mark.parametrize("change", [{"RPM": "61"}, {"RPM": ""}, {"RPM": "\udcff"}, {"KEY": "short"}])
def test_a_changed_variable_is_read_again(folder, change):
    cache = CompileCache()
    before = outcome(folder, ENVIRON, cache)
    assert outcome(folder, ENVIRON | change, cache) == outcome(folder, ENVIRON | change) != before


def test_a_prompt_that_moves_to_another_file_says_so(folder):
    cache = CompileCache()
    load_with(cache, folder)
    moved = (folder / "prompts.yaml").rename(folder / "moved.yaml")
    assert load_with(cache, folder).prompts["plain"].versions["1.0.0"].defined_at == (str(moved), 3)


def test_a_key_that_expires_between_two_loads_is_warned_of(folder, monkeypatch):
    cache = CompileCache()
    assert "expired" not in str(load_with(cache, folder).warnings)
    monkeypatch.setattr(time, "time", lambda: 1e11)
    assert "expired" in str(load_with(cache, folder).warnings)


async def test_a_reload_parses_and_compiles_only_what_has_changed(folder, monkeypatch):
    source, parsed, parse = PolicySource(folder, ENVIRON), [], document.parse
    old = source.current
    monkeypatch.setattr(document, "parse", lambda text, file, faults: parsed.append(file) or parse(text, file, faults))
    edit(folder / "tenants.yaml", hash_key("three"), hash_key("four"))
    source.request_reload()
    new = await source.poll()
    assert parsed == [str(folder / "tenants.yaml")]
    assert new.tenants["acme"] is old.tenants["acme"] and new.prompts["plain"] is old.prompts["plain"]
    assert (new.find_key(b"three"), new.find_key(b"four").owner.name) == (None, "gamma")


@pytest.mark.parametrize("written", [KEY, [{"key": KEY}], f"${{UNSET:-{KEY}}}", "${KEY}", [KEY, {"kye": 1}]])
def test_no_key_is_kept_for_the_next_load(folder, written):
    edit(folder / "tenants.yaml", ', "${KEY}"', "")
    load_with(cache := CompileCache(), folder)
    (folder / "more.yaml").write_text(yaml.safe_dump({"tenants": {"more": {"keys": written}}}))
    outcome(folder, ENVIRON, cache)
    assert cache.tenants and KEY not in repr(cache)


def test_the_cache_does_not_grow_over_reloads(folder):
    cache, sizes, templates = CompileCache(), set(), []
    for number in range(5):
        (folder / f"more-{number - 1}.yaml").unlink(missing_ok=True)
        more = {"tenants": {f"t{number}": {"keys": []}}, "prompts": {"a": {"versions": {"1.0.0": {"system": number}}}}}
        (folder / f"more-{number}.yaml").write_text(yaml.safe_dump(more))
        templates.append(weakref.ref(load_with(cache, folder).prompts["a"].versions["1.0.0"].system))
        sizes.add((len(cache.parsed_files), len(cache.tenants), len(cache.prompts)))
    assert sizes == {(4, 3, 2)}
    assert [template() is not None for template in templates] == [False] * 4 + [True]


def test_a_fault_that_an_unset_variable_hid_is_reported_once_the_text_is_literal(folder):
    cache = CompileCache()
    edit(folder / "prompts.yaml", "model: other}}}", 'model: other}}, rollout: {version: "${V}", percent: 100}}')
    assert "is not set" in str(outcome(folder, ENVIRON, cache))
    edit(folder / "prompts.yaml", "${V}", "$${V}")
    assert "is not under `versions`" in str(outcome(folder, ENVIRON, cache))


def test_a_refused_edit_does_not_make_the_next_reload_start_afresh(folder):
    cache = CompileCache()
    old = load_with(cache, folder)
    edit(folder / "tenants.yaml", "tenants:", "tennants:")
    assert "tennants" in str(outcome(folder, ENVIRON, cache))
    edit(folder / "tenants.yaml", "tennants:", "tenants:")
    assert load_with(cache, folder).tenants["acme"] is old.tenants["acme"]
