from importlib import import_module
from random import Random

import pytest

from bench.fuzz.target import MODULES


@pytest.mark.parametrize("name", MODULES)
def test_a_fuzz_targets_checks_hold_on_its_seeds_and_a_mutation_of_each(name):
    target, random = import_module(f"bench.fuzz.{MODULES[name]}").TARGETS[name], Random(0)
    assert target.seeds
    for seed in target.seeds:
        target.check(seed)
        if target.mutate:
            target.check(target.mutate(seed, random))
