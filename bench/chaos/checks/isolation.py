"""What the callers got, against what the provider said."""

import re

from bench.chaos.plan import MARK

_SERIAL = re.compile(MARK.pattern + r"(\d+)/")


def own_answers(evidence):
    """A reply names no call but its own. A cache hit names one by the same tenant and user, with the same question."""
    breaches, signed, hits = [], 0, 0
    for reply in evidence.replies:
        call = evidence.plan.call(reply.call)
        marks = reply.marks | {mark[0] for mark in MARK.finditer(reply.text)}
        signed += bool(marks)
        hits += reply.cache == "hit"
        for mark in marks - {call.mark}:
            origin = evidence.plan.call(int(MARK.match(mark)[3]))
            if reply.cache != "hit" or call.question is None or _request_of(origin) != _request_of(call):
                breaches.append(f"{call.mark} was shown the answer to {mark}")
    return f"{signed:,} replies say whose call they answer. {hits:,} came from the cache.", breaches


def whole_answers(evidence):
    """A success is all of one answer, up to its stop sequence. Anything else is a beginning of one."""
    breaches, whole, partial = [], 0, 0
    for reply in evidence.replies:
        serial = _SERIAL.match(reply.text)
        said = evidence.requests[int(serial[4])].text if serial else None
        if reply.ending == "answered":
            whole += 1
            if reply.text != said:
                breaches.append(f"call {reply.call} succeeded with {reply.text!r}, and the provider said {said!r}")
        elif reply.text:
            partial += 1
            if not (said or "").startswith(reply.text):
                breaches.append(f"call {reply.call} got {reply.text!r}, and the provider said {said!r}")
    stops = sum(record.stop_fired for record in evidence.records)
    return f"{whole:,} successes and {partial:,} beginnings were compared. {stops:,} met a stop sequence.", breaches


def _request_of(call):
    return call.tenant, call.user, call.api, call.model, call.prompt, call.question
