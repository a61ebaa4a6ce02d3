"""The ledger against the provider's books and the callers'."""

from collections import Counter

from bench.chaos.policy import cost_of


def booked_once(evidence):
    records = {record.call: record for record in evidence.records}
    counts = Counter(record.call for record in evidence.records)
    breaches = [f"call {call} has {count} records" for call, count in counts.items() if count > 1]
    breaches += [f"{count} {kind}" for kind, count in evidence.unbooked.items() if count]
    # An attempt may have ended before the provider read it, but no request may lack an attempt.
    seen = Counter((request.call, request.provider) for request in evidence.requests)
    booked = Counter((record.call, attempt.provider) for record in evidence.records for attempt in record.attempts)
    # A reset that comes at once looks like a stale connection, after which an attempt sends its request once more.
    resets = Counter((request.call, request.provider) for request in evidence.requests if request.conduct == "resets")
    unbooked = seen - booked - (resets & booked)
    breaches += [f"call {call} reached {provider} more often than is booked" for call, provider in unbooked]
    named = Counter(attempt.provider_request_id for record in evidence.records for attempt in record.attempts)
    breaches += [f"request {serial} is booked {count} times" for serial, count in named.items() if serial and count > 1]
    for reply in evidence.replies:
        record = records.get(reply.call)
        if reply.ending in ("answered", "error") and (not record or record.request_id != reply.request_id):
            breaches.append(f"call {reply.call} has no record under the id that its caller got")
        elif reply.ending == "answered" and record.outcome != "ok":
            breaches.append(f"call {reply.call} was answered, but is booked as {record.outcome}")
    for record in evidence.records:
        call = evidence.plan.call(record.call)
        if record.tenant != call.tenant or (record.attempts and record.user != call.user):
            breaches.append(f"call {record.call} is booked to {record.tenant} and {record.user}")
    totals = len(evidence.records), sum(record.cost for record in evidence.records)
    if evidence.report != totals:
        breaches.append(f"the spend report has {evidence.report}, and the records {totals}")
    outcomes = Counter(record.outcome for record in evidence.records)
    return (
        f"The provider saw {len(evidence.requests):,} requests of {len({call for call, _ in seen}):,} calls. "
        f"The ledger has {booked.total():,} attempts in {totals[0]:,} records ({listed(outcomes)}). "
        f"They cost {totals[1]:f}, and the spend report says {evidence.report[1]:f}."
    ), breaches


def usage_matches(evidence):
    requests = {str(request.serial): request for request in evidence.requests}
    answered = {reply.call for reply in evidence.replies if reply.ending == "answered"}
    breaches, pairs, estimates = [], [], 0
    for record in evidence.records:
        for attempt in record.attempts:
            request, usage = requests.get(attempt.provider_request_id), (attempt.input_tokens, attempt.output_tokens)
            estimates += attempt.usage_source == "estimated"
            if attempt.usage_source == "reported":
                pairs.append((usage, request.usage if request else (0, 0)))
                if not request or (request.call, request.usage) != (record.call, usage):
                    breaches.append(f"call {record.call} is booked with {usage}, but the provider has {request}")
            elif attempt is record.attempts[-1] and record.call in answered and not record.stop_fired:
                breaches.append(f"call {record.call} was answered in full, but its usage is {attempt.usage_source}")
            if attempt.cost != cost_of(*usage):
                breaches.append(f"call {record.call} is charged {attempt.cost} for {usage}")
        if record.cost != sum(attempt.cost for attempt in record.attempts):
            breaches.append(f"call {record.call} does not cost the sum of its attempts")
    owed = Counter()
    for request in evidence.requests:
        owed[request.call] += cost_of(*request.usage) if request.completed else 0
    bounds = {record.call: record.cost_upper_bound for record in evidence.records}
    breaches += [f"call {call} cost more than its upper bound" for call in owed if owed[call] > bounds.get(call, 0)]
    ours, theirs = ([sum(pair[side][kind] for pair in pairs) for kind in (0, 1)] for side in (0, 1))
    return (
        f"{len(pairs):,} attempts have reported usage: {ours[0]:,} tokens in and {ours[1]:,} out, "
        f"against the provider's {theirs[0]:,} and {theirs[1]:,}. {estimates:,} are estimated. "
        f"All that the provider completed costs {owed.total():f}, under upper bounds of {sum(bounds.values()):f}."
    ), breaches


def listed(counts):
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
