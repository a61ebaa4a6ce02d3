"""Each check takes the evidence, and returns its figures and the breaches that it found."""

from bench.chaos.checks import books, budgets, health, isolation

CHECKS = {
    "Every call is in the ledger once": books.booked_once,
    "Usage matches the provider's count": books.usage_matches,
    "No budget was passed": budgets.never_passed,
    "Budgets count each call once": budgets.counted_once,
    "An ample budget was served through every outage": budgets.served_through_outages,
    "No hold, slot or socket is left": health.nothing_left,
    "Nobody saw another's answer": isolation.own_answers,
    "An answer is whole, or an error": isolation.whole_answers,
    "Memory is flat": health.flat_memory,
    "No call hung or broke the gateway": health.no_failure_within,
    "The run met all that it is meant to": health.covered,
}
