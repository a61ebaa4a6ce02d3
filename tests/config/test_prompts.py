import subprocess
import sys

import pytest

from gateway.config.reload import PolicySource, RefusedReload
from gateway.model.version import GuardTolerances, VersionContent
from tests.config.policies import policy_text

TWO = {"1.9.0": {"system": "old"}, "1.10.0": {"system": "new"}}


def one(version, **more):
    return policy_text(prompts={"faq": {"versions": {"1.0.0": version}, **more}})


def shares(*pairs):
    return {"versions": TWO, "rollout": [{"version": version, "percent": percent} for version, percent in pairs]}


def test_a_version_keeps_its_text_and_types(load):
    fields = {"chat": {"logprobs": True, "metadata": {"a": "1", "b": 1.5}}}
    version = {"system": "echo ${HOME}", "messages": [{"role": "user", "content": " $${x} "}], "model": "m"}
    version |= {"parameters": {"temperature": 0, "presence_penalty": -0.5}, "fields": fields, "stop": "END"}
    content = load(one(version), HOME="/root").prompts["faq"].versions["1.0.0"].content
    parameters = {"temperature": 0, "presence_penalty": -0.5}
    assert content == VersionContent("echo ${HOME}", (("user", " $${x} "),), "m", parameters, fields, ("END",))
    assert VersionContent.from_text(content.to_text()) == content


def test_a_prompt_file_in_another_encoding_is_refused_at_its_line(fault, tmp_path):
    (tmp_path / "faq.md").write_bytes("Hello\nCafé".encode("cp1252"))
    found = fault(one({"system": {"file": "faq.md"}}))
    assert found.message.endswith("faq.md:2: This line is not valid UTF-8. Save the file as UTF-8.")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["é\nb", "é\r\nb\r\n"])
def test_a_file_is_the_same_version_however_it_was_saved(load, tmp_path, encoding, text):
    (tmp_path / "faq.md").write_bytes(text.encode(encoding))
    digests = {load(one({"system": s})).prompts["faq"].versions["1.0.0"].digest for s in ({"file": "faq.md"}, "é\nb")}
    assert len(digests) == 1


@pytest.mark.parametrize(
    ("guard", "expected"),
    [
        (True, GuardTolerances()),
        ({}, GuardTolerances()),
        (False, None),
        ({"p95": "150%", "cost": "off"}, GuardTolerances(p95=1.5, cost=None)),
    ],
)
def test_a_guard_has_default_tolerances(load, guard, expected):
    assert load(one({}, guard=guard)).prompts["faq"].guard == expected


@pytest.mark.parametrize(
    ("text", "key", "words"),
    [
        (one({"system": "a\n{{ b"}), "versions.1.0.0.system", "line 2"),
        (one({"system": {"file": "gone.md"}}), "versions.1.0.0.system", "no such file"),
        (one({"system": " "}), "versions.1.0.0.system", "empty"),
        (one({"sytem": "a"}), "versions.1.0.0.sytem", "`system`"),
        (one({"model": "n"}), "versions.1.0.0.model", "not defined"),
        (one({"parameters": {"temprature": 1}}), "versions.1.0.0.parameters.temprature", "`temperature`"),
        (one({"fields": {"chat": {"stream": True}}}), "versions.1.0.0.fields.chat.stream", "cannot be set"),
        (
            one({"fields": {"gemini": {"system_instruction": 1}}}),
            "versions.1.0.0.fields.gemini.system_instruction",
            "cannot",
        ),
        (one({}, guard={"p95": 0.2}), "guard.p95", "20%"),
        (one({}, pins=[{"version": "1.0.0"}]), "pins[0]", "nobody"),
        (one({}, pins=[{"version": "1.0.0", "tenants": "acne"}]), "pins[0].tenants", "`acme`"),
        (policy_text(prompts={"faq": {"versions": {"1.0": {}}}}), "versions.1.0", "three numbers"),
        (policy_text(prompts={"faq": shares(("1.10.0", 10), ("1.9.0", 80))}), "rollout", "sum to 90"),
        (policy_text(prompts={"faq": shares(("1.9.0", 10), ("1.9.0", 90))}), "rollout[1].version", "twice"),
        (policy_text(prompts={"faq": shares(("2.0.0", 100))}), "rollout[0].version", "not under"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_mistake_is_named(fault, text, key, words):
    found = fault(text)
    assert found.key == f"prompts.faq.{key}"
    assert words in found.message


def test_several_versions_need_a_rollout_and_references_must_exist(faults):
    found = faults(policy_text(prompts={"faq": {"versions": TWO}}, model={"prompt": "fq"}, tenant={"prompts": ["x"]}))
    assert {fault.key for fault in found} == {"prompts.faq", "models.m.prompt", "tenants.acme.prompts[0]"}


def test_a_list_that_refuses_the_default_prompt_is_warned_of(load):
    prompts = {"faq": {"versions": {"1.0.0": {}}}}
    [warning] = load(
        policy_text(prompts=prompts, model={"prompt": "faq"}, tenant={"models": "m", "prompts": []})
    ).warnings
    assert "will be refused" in warning


async def test_a_reload_follows_prompt_files_even_missing_ones(tmp_path):
    async def settled():
        return [result for _ in range(3) if (result := await source.poll())]

    policy = tmp_path / "policy.yaml"
    (tmp_path / "a.md").write_text("first")
    policy.write_text(one({"system": {"file": "a.md"}}))
    source = PolicySource(policy, {})
    assert await settled() == []
    (tmp_path / "a.md").write_text("second")
    [loaded] = await settled()
    assert loaded.prompts["faq"].versions["1.0.0"].content.system == "second"
    policy.write_text(one({"system": {"file": "other.md"}}))  # another size, as the file's time may be the same
    [error] = await settled()
    assert isinstance(error, RefusedReload)
    (tmp_path / "other.md").write_text("third")
    [loaded] = await settled()
    assert loaded.prompts["faq"].versions["1.0.0"].content.system == "third"


def test_a_policy_without_templates_does_not_import_jinja(tmp_path):
    (tmp_path / "policy.yaml").write_text(policy_text())
    code = (
        "import sys, pathlib, gateway.config.loader as l; l.load_policy(pathlib.Path(sys.argv[1])); print(*sys.modules)"
    )
    assert (
        "jinja2" not in subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True, timeout=60).split()
    )
