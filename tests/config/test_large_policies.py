"""A large policy must load quickly. These tests count the work that it takes, and bench/ times it."""

import gc

import pytest

import gateway.config.faults
from gateway.rules.prompts.templates import sandbox
from tests.config.policies import policy_text


def counting(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


def prompts(count, text):
    return {f"prompt-{n}": {"versions": {"1.0.0": {"system": f"{text} {n}"}}} for n in range(count)}


def test_a_template_is_compiled_once_and_not_again_by_a_reload(load, monkeypatch):
    compiled = counting(monkeypatch, sandbox, "compile_in_sandbox")
    text = policy_text(prompts=prompts(300, "Counted for {{ company }}"))
    first, second = load(text), load(text)
    assert len(compiled) == 300
    for policy in (first, second):
        assert policy.prompts["prompt-7"].versions["1.0.0"].system({"company": "Acme"}) == "Counted for Acme 7"


def test_many_undefined_names_are_all_reported_but_only_the_first_get_suggestions(faults, monkeypatch):
    searches = counting(monkeypatch, gateway.config.faults, "closest")
    tenant = {"prompts": [f"zz{n}" for n in range(500)]}
    found = faults(policy_text(tenant=tenant, prompts=prompts(500, "Hello")))
    assert (len(found), len(searches)) == (500, 100)


@pytest.mark.parametrize(("line", "words"), [("a: \x07", "U+0007"), ("\xa0 a: b", "U+00A0")])
def test_a_stray_character_is_found_deep_in_a_long_file(fault, line, words):
    found = fault("# A comment.\n" * 20_000 + line)
    assert found.line == 20_001 and words in found.message


def test_the_collector_runs_again_after_a_faulty_policy(faults):
    faults("a: [")
    assert gc.isenabled()
