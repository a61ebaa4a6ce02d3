"""python -m bench.chaos [--calls N] [--seed S]"""

import argparse
import signal
import sys
import textwrap

import pytest

from bench.chaos.checks import CHECKS
from bench.chaos.plan import Plan
from bench.chaos.run import FEWEST_CALLS, run, time_limit

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM)
_BREACHES_SHOWN = 10


def main():
    parser = argparse.ArgumentParser("python -m bench.chaos", description="See docs/stress.md.")
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    plan = Plan(**vars(parser.parse_args()))
    if plan.calls < FEWEST_CALLS:
        parser.error(f"--calls must be at least {FEWEST_CALLS}, or some faults would meet no call")
    for ending in _ENDINGS:
        signal.signal(ending, _unwind)
    signal.alarm(time_limit(plan))
    try:
        evidence = run(plan, lambda line: print(line, file=sys.stderr))
    except pytest.skip.Exception as missing:
        sys.exit(f"The run cannot start: {missing}.")
    signal.alarm(0)
    return report(evidence)


def report(evidence):
    """Returns the exit status."""
    print(f"{evidence.plan.calls:,} calls with seed {evidence.plan.seed}, in {evidence.seconds:.0f} s")
    failed = False
    for name, check in CHECKS.items():
        figures, breaches = check(evidence)
        failed |= bool(breaches)
        print(f"\n{f'FAILED ({len(breaches):,})' if breaches else 'ok'}: {name}")
        print(textwrap.fill(figures, 116, initial_indent="    ", subsequent_indent="    "))
        for breach in breaches[:_BREACHES_SHOWN]:
            print(f"    ! {breach}")
    return int(failed)


def _unwind(number, _):
    for ending in _ENDINGS:  # A second signal must not cut the clean-up short.
        signal.signal(ending, signal.SIG_IGN)
    sys.exit("The run took too long." if number == signal.SIGALRM else "The run was interrupted.")


if __name__ == "__main__":
    sys.exit(main())
