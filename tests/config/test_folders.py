import pytest

from gateway.config.faults import PolicyError
from gateway.config.loader import load_policy
from tests.config.policies import policy_text, with_tenant


def folder(path, files):
    for name, text in {"a.yaml": policy_text(version=1), **files}.items():
        (path / name).parent.mkdir(exist_ok=True)
        (path / name).write_text(text)
    return path


def test_files_are_merged_by_name_within_each_section(tmp_path):
    files = {
        "b.YML": "version: 1\ntenants: {b: {keys: []}}",
        "teams/c.yaml": "tenants: {c: {keys: [], models: [m]}}",
        "empty.yaml": "# nothing yet\ntenants:\n",
    }
    assert set(load_policy(folder(tmp_path, files), {}).tenants) == {"acme", "b", "c"}


def test_drafts_and_other_files_are_left_out(tmp_path):
    files = dict.fromkeys([".a.yaml", "a.yaml~", "a.yaml.bak", "README.md", "..data/a.yaml"], "[")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert set(load_policy(folder(tmp_path, files), {}).tenants) == {"acme"}


@pytest.mark.parametrize("text", ["tenants: {acme: {keys: []}}", "version: 2"])
def test_a_name_in_two_files_names_both(tmp_path, text):
    with pytest.raises(PolicyError, match=r"b\.yaml:1: .* defined twice; it is also at .*a\.yaml:\d+"):
        load_policy(folder(tmp_path, {"b.yaml": text}), {})


def test_a_key_twice_in_one_file_names_both_lines(fault):
    found = fault(with_tenant("    keys: []\n    keys: []"))
    assert (found.line, found.key) == (8, "tenants.acme.keys")
    assert "also on line 7" in found.message


@pytest.mark.parametrize("name", ["absent", "."])
def test_no_policy_points_to_init(tmp_path, name):
    with pytest.raises(PolicyError, match="gateway init"):
        load_policy(tmp_path / name, {})
