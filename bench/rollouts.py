"""Seeded rollouts, judged by the gateway's own hash, schedule and guard. Exits 1 if a target is missed.

python bench/rollouts.py [--runs N] [--only NAME]
"""

import argparse
import itertools
import random
import sys
from collections import Counter
from dataclasses import dataclass, replace
from statistics import median

from gateway.model.observation import Observation, is_evidence
from gateway.model.version import Guard
from gateway.rules.guard import Look, judge, news_in
from gateway.rules.rollout import Prompt, bucket_of

SIGMA = 0.8
POLL_EVERY = 5  # of the candidate's calls; the gateway polls by the clock
DEFAULT_TOLERANCES = Guard()
NO_TOLERANCE = Guard(0, 0, 0, 0)


@dataclass(frozen=True)
class World:
    errors: float = 0.01  # the candidate's; the stable version's is 1%
    slower: float = 1
    dearer: float = 1
    thumbs_down: float = 0.2  # of rated calls; the stable version's is 20%
    rated: float = 0.1
    calls: int = 1000  # by the candidate's ordinary users, cache hits aside, until the run ends
    users: int = 2200  # which puts about 220 on the candidate; a draw with under 200 is made again
    clustered: bool = False  # users differ in activity, speed, cost and errors
    heavy_user: bool = False  # on the candidate: half of its calls, all slow, dear, disliked, and half of them failing
    outage: bool = False  # for a fifth of the run, half of all calls fail and the others take five times as long
    cache: bool = False  # the stable version's is warm (60% hits) and the candidate's cold (5%)
    guard: Guard = DEFAULT_TOLERANCES
    runs: int = 100


STABLE = World()
ROUGH = World(clustered=True, heavy_user=True, outage=True, cache=True, calls=600)
# Each with the least and the most share of runs that may be rolled back.
SCENARIOS = {
    "identical": (World(runs=1000), 0, 0.01),
    "identical, one heavy user": (World(heavy_user=True, calls=600), 0, 0.01),
    "identical, shared outage": (World(outage=True, calls=600), 0, 0.01),
    "identical, warm and cold cache": (World(cache=True, calls=600), 0, 0.01),
    "identical, all three, unlike users": (ROUGH, 0, 0.01),
    "the same with no tolerance": (replace(ROUGH, guard=NO_TOLERANCE), 0, 0.01),
    "worse by just the tolerances": (World(0.02, 1.2, 1.2, 0.21, clustered=True), 0, 0.01),
    "errors 10% against 1%": (World(errors=0.1, calls=400, runs=1000), 0.95, 1),
    "latency doubles": (World(slower=2, calls=400, runs=1000), 0.95, 1),
    "errors 10%, heavy user and cache": (World(errors=0.1, calls=400, heavy_user=True, cache=True), 0, 1),
    "errors 10%, unlike users": (World(errors=0.1, clustered=True), 0, 1),
    "latency doubles, unlike users": (World(slower=2, clustered=True), 0, 1),
    "cost doubles": (World(dearer=2, calls=400), 0, 1),
    "thumbs down 50% against 20%": (World(thumbs_down=0.5, rated=0.3), 0, 1),
}


def draw_users(world, rng):
    """Each user's name, version, and factors on errors, latency and cost."""
    while True:
        prompt = Prompt(f"prompt-{rng.random()}", {}, (("new", 1000), ("old", 9000)))
        versions = {f"u{n}": prompt.assign(bucket_of(prompt.name, f"u{n}")) for n in range(world.users)}
        if Counter(versions.values())["new"] >= 200:
            break
    if not world.clustered:
        return [(name, version, 1, 1, 1) for name, version in versions.items()]
    return [
        (name, version, rng.expovariate(1), rng.lognormvariate(0, 0.4), rng.lognormvariate(0, 0.7))
        for name, version in versions.items()
    ]


def draw_call(world, rng, user, in_outage):
    """The call, and what the cache said."""
    name, version, errors, slower, dearer = user
    new = world if version == "new" else STABLE
    if world.cache and rng.random() < (0.05 if version == "new" else 0.6):
        return Observation(version, name, "ok", 2, 0), "hit"
    failed = rng.random() < errors * new.errors or (in_outage and rng.random() < 0.5)
    duration = 1000 * rng.lognormvariate(0, SIGMA) * slower * new.slower * (5 if in_outage else 1)
    cost = 0 if failed else int(400_000 * rng.lognormvariate(0, 0.5) * dearer * new.dearer)
    vote = rng.random() >= new.thumbs_down if rng.random() < world.rated else None
    return Observation(version, name, "error" if failed else "ok", duration, cost, vote), "miss"


def rollout(world, seed):
    """After how many of its calls the candidate was rolled back, or None."""
    rng = random.Random(seed)
    users = draw_users(world, rng)
    activity = list(itertools.accumulate(rng.lognormvariate(0, 1) if world.clustered else 1 for _ in users))
    outage_from = rng.uniform(0, 0.8) * world.calls
    calls, fresh, votes = {"new": [], "old": []}, Counter(), Counter()
    seen = count = 0
    while count < world.calls:
        in_outage = world.outage and 0 <= count - outage_from < 0.2 * world.calls
        call, cache = draw_call(world, rng, rng.choices(users, cum_weights=activity)[0], in_outage)
        if not is_evidence(True, cache, call.outcome):
            continue
        calls[call.version].append(call)
        if call.version == "old":
            continue
        count += 1
        arrived = [call]
        if world.heavy_user:
            arrived.append(Observation("new", "heavy", rng.choice(("ok", "error")), 60_000, 10**8, False))
            calls["new"].append(arrived[-1])
        fresh.update(one.user for one in arrived)
        votes.update(one.user for one in arrived if one.vote is not None)
        if count % POLL_EVERY == 0 and (look := Look(seen, news_in([*fresh.values(), *votes.values()]))).is_due:
            if judge(calls["new"], calls["old"], world.guard, look):
                return count
            seen, fresh, votes = seen + look.news, Counter(), Counter()
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, help="of each scenario; by default 1,000 or 100")
    parser.add_argument("--only", default="", help="scenarios whose name holds this")
    arguments = parser.parse_args()
    missed = False
    for name, (world, least, most) in SCENARIOS.items():
        if arguments.only not in name:
            continue
        runs = arguments.runs or world.runs
        ends = [end for run in range(runs) if (end := rollout(world, f"{name} {run}"))]
        met = least <= len(ends) / runs <= most
        missed |= not met
        when = f", median at {median(ends):.0f}" if ends else ""
        result = f"{len(ends)} of {runs} rolled back within {world.calls} calls{when}"
        print(f"{name:36} {result}{'' if met else '  MISSED'}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
