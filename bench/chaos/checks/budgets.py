"""Replays each budget from the ledger, in the order in which its attempts began."""

from collections import defaultdict
from decimal import Decimal
from typing import NamedTuple

from bench.chaos.cluster import REPLICAS, VICTIM
from bench.chaos.policy import budgets_for

# A replica logs an outage once it has closed its connections, and its calls go on before that.
_LOGGED_WITHIN = 0.25
# A call's cost goes to Redis with the replica's next batch.
_SETTLED_WITHIN = 0.05


class _Charge(NamedTuple):
    moment: float
    cost: Decimal
    outage: int | None
    unsettled: bool  # its replica was killed before it could tell Redis


def held_while_up(evidence):
    """No attempt that began while Redis was up took its budget past the limit, whatever was spent before.

    The one exception is what a killed replica had not settled, which a budget in constant use learns of only later.
    """
    breaches, excused, accounts = [], {}, _accounts(evidence)
    for name, (limit, charges) in accounts.items():
        spent = unsettled = 0
        for charge in charges:
            spent += charge.cost
            if spent > limit and charge.cost and charge.outage is None:
                if spent - unsettled > limit:
                    breaches.append(f"{name} went to {spent} of {limit} at {charge.moment:.3f}")
                else:
                    excused[name] = (
                        f"{name[0]} passed {limit} by {spent - limit}, after kills left {unsettled} unsettled."
                    )
            unsettled += charge.cost if charge.unsettled else 0
    calm = [_used(*account) for account in accounts.values() if not _outages_in(account[1])]
    refused = [record for record in evidence.records if record.error_code == "budget_exceeded"]
    ran_out = {_name_of(record) for record in refused if _used(*accounts.get(_name_of(record), (1, []))) > 0.5}
    if not ran_out:
        breaches.append("no budget ran out, so none was put to the test")
    shared = sum(charge.outage is None for _, charges in accounts.values() for charge in charges)
    return (
        f"{len(ran_out):,} of {len(accounts):,} budgets ran out, and refused {len(refused):,} calls. "
        f"{shared:,} attempts under them began while Redis was up. "
        f"The fullest of the {len(calm):,} that met no outage is at {max(calm, default=0):.2%}. "
        + (" ".join(excused.values()) or "None needed the exception for a killed replica.")
    ), breaches


def bounded_while_away(evidence):
    """Each replica takes its share of what it last knew to be left. At worst, only one of them knew the truth."""
    bound, breaches, excesses = Decimal(REPLICAS - 1) / REPLICAS, [], []
    for name, (limit, charges) in _accounts(evidence).items():
        if _outages_in(charges):
            excesses.append(_used(limit, charges) - 1)
            if excesses[-1] > bound:
                breaches.append(f"{name} is {excesses[-1]:.1%} over its limit")
    outages = _merged(evidence.outages)
    return (
        f"Redis was away {len(outages)} times, for {sum(end - start for start, end in outages):.0f} s in all. "
        f"{len(excesses):,} budgets were used meanwhile, and {sum(excess > 0 for excess in excesses)} passed. "
        f"The most is {max([0, *excesses]):.1%} over its limit, and the bound is {bound:.1%}."
    ), breaches


def _accounts(evidence):
    budgets, outages, charges = budgets_for(evidence.plan), _merged(evidence.outages), defaultdict(list)
    kills = [fault for fault in evidence.faults if fault.name == "replica_killed"]
    unsettled = {record.call for record in evidence.records if record.outcome == "lost"} | {
        reply.call
        for reply in evidence.replies
        if reply.replica == VICTIM
        if any(reply.began < kill.began and reply.ended > kill.began - _SETTLED_WITHIN for kill in kills)
    }
    for record in evidence.records:
        for attempt in record.attempts if record.tenant in budgets else ():
            moment = record.started_at.timestamp() + attempt.started_ms / 1000
            outage = next((index for index, (start, end) in enumerate(outages) if start <= moment <= end), None)
            charges[_name_of(record)].append(_Charge(moment, attempt.cost, outage, record.call in unsettled))
    return {
        name: (Decimal(budgets[name[0]]["limit"]), sorted(found, key=lambda charge: charge.moment))
        for name, found in charges.items()
    }


def _name_of(record):
    return record.tenant, record.user if record.tenant == "metered" else "all", f"{record.started_at:%Y-%m}"


def _used(limit, charges):
    return sum(charge.cost for charge in charges) / limit


def _outages_in(charges):
    return {charge.outage for charge in charges} - {None}


def _merged(outages):
    merged = []
    for lost, back in sorted(outages):
        if merged and lost - _LOGGED_WITHIN <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], back)
        else:
            merged.append([lost - _LOGGED_WITHIN, back])
    return merged
