"""Adds up each budget from the ledger, and compares it with its limit and with what the replicas count."""

from collections import Counter
from decimal import Decimal

from bench.chaos.policy import AMPLE_TENANT, budgets_for

_UNAVAILABLE = ("state_unavailable", "ledger_unavailable")


def never_passed(evidence):
    """Whatever was down, killed or starting."""
    budgets, spent = budgets_for(evidence.plan), Counter()
    for record in evidence.records:
        if record.tenant in budgets:
            spent[_name_of(record)] += _counted(record)
    used = {name: amount / Decimal(budgets[name[0]]["limit"]) for name, amount in spent.items()}
    breaches = [f"{name} went to {share:.2%} of its limit" for name, share in used.items() if share > 1]
    refused = [record for record in evidence.records if record.error_code == "budget_exceeded"]
    ran_out = {_name_of(record) for record in refused if used.get(_name_of(record), 0) > 0.5}
    if not ran_out:
        breaches.append("no budget ran out, so none was put to the test")
    return (
        f"{len(ran_out):,} of {len(used):,} budgets ran out, and refused {len(refused):,} calls. "
        f"The fullest is at {max(used.values(), default=0):.2%}."
    ), breaches


def counted_once(evidence):
    """In the end, each replica shows what the ledger has."""
    month = max(_name_of(record)[2] for record in evidence.records)
    spent = Counter()
    for record in evidence.records:
        if _name_of(record)[2] == month:
            spent[record.tenant] += _counted(record)
    breaches = [
        f"replica {replica} counts {shown} for {tenant}, but the ledger has {spent[tenant]}"
        for replica, tenant, shown in evidence.counts
        if shown != spent[tenant]
    ]
    return f"{len(evidence.counts)} counts, of {len({one[1] for one in evidence.counts})} budgets.", breaches


def served_through_outages(evidence):
    """An outage refuses no call of a tenant that is far from its limit."""
    unavailable = [record for record in evidence.records if record.error_code in _UNAVAILABLE]
    ample = [record for record in evidence.records if record.tenant == AMPLE_TENANT]
    during = sum(any(lost <= one.started_at.timestamp() <= back for lost, back in evidence.outages) for one in ample)
    breaches = [f"call {one.call} got {one.error_code}" for one in unavailable if one.tenant == AMPLE_TENANT]
    return (
        f"{during:,} calls under the ample budget began while a replica was without Redis. "
        f"{len(unavailable):,} calls under other budgets got 503."
    ), breaches


def _counted(record):
    return record.cost if record.outcome == "lost" else record.cost_upper_bound


def _name_of(record):
    return record.tenant, record.user if record.tenant == "metered" else "all", f"{record.started_at:%Y-%m}"
