import os
import subprocess
import sys

from gateway.rules.prompts.rollout import Prompt, bucket_of, version_order

USERS = [f"u{n}" for n in range(10_000)]


def on_candidate(name, buckets):
    prompt = Prompt(name, {}, (("new", buckets), ("old", 10_000 - buckets)))
    return {user for user in USERS if prompt.assign(bucket_of(name, user)) == "new"}


def test_processes_agree_on_buckets():
    code = (
        "from gateway.rules.prompts.rollout import bucket_of; print(*(bucket_of('faq', f'u{n}') for n in range(10000)))"
    )
    for seed in "12":
        printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed})
        assert list(map(int, printed.split())) == [bucket_of("faq", user) for user in USERS]


def test_the_hash_is_the_documented_one():
    assert bucket_of("faq", "u0") == 0x0876D843DEE23913 % 10_000  # printf faq:u0 | sha256sum


def test_prompts_split_users_independently():
    one, other = on_candidate("faq", 1000), on_candidate("sales", 1000)
    assert 900 < len(one) < 1100 and 900 < len(other) < 1100
    assert 70 < len(one & other) < 130


def test_raising_the_first_share_only_adds_users():
    assert set() == on_candidate("faq", 0) < on_candidate("faq", 1000) < on_candidate("faq", 2000)


def test_a_rollback_moves_only_that_versions_users():
    prompt = Prompt("faq", {}, (("c", 10), ("b", 10), ("a", 9980)))
    assert [prompt.assign(bucket) for bucket in (0, 9, 10, 19, 20, 9999)] == list("ccbbaa")
    assert [prompt.assign(bucket, {"c"}) for bucket in (0, 9, 10, 19, 20, 9999)] == list("aabbaa")


def test_versions_and_labels_sort_as_numbers():
    assert sorted(["10.0.0", "1.10.0", "1.9.3"], key=version_order) == ["1.9.3", "1.10.0", "10.0.0"]
    assert sorted(["v10", "v2"], key=version_order) == ["v2", "v10"]
