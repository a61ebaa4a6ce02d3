from starlette.responses import Response

from gateway.console.pages.timeline import bill_of, story_of, timeline_of
from gateway.console.visit import Visit, redirect
from gateway.console.words import call_link
from gateway.ledger import search
from gateway.ledger.errors import BadQuery
from gateway.ledger.prompts.report import read_moment
from gateway.ledger.reports.columns import decimals_to_show
from gateway.model.money import to_money

_SEARCH_TIME = 10.0
_LONGEST_FILTER = 1000


async def listing(visit: Visit) -> Response:
    # An id is often copied from a log, with its quotes.
    if request_id := (visit.asked("id") or "").strip(" \t\"',."):
        return redirect(call_link(request_id))
    wanted = {name: value for name in search.FILTERS if (value := _filter(visit, name))}
    if any(len(value) > _LONGEST_FILTER for value in wanted.values()):
        raise BadQuery(f"A filter has at most {_LONGEST_FILTER:,} characters. Shorten it.")
    before = _place(visit)
    found = await visit.runtime.ledger.analyse(lambda db: search.search(db, wanted, before), _SEARCH_TIME)
    return await visit.page(
        "requests",
        found=found,
        wanted=wanted,
        until=visit.asked("until"),
        is_first=visit.asked("before") is None,
        is_cut_short=found.more is not None and not found.more.request_id,
        policy=visit.policy,
    )


async def one(visit: Visit) -> Response:
    request_id = visit.request.path_params["id"]
    if not (found := await visit.runtime.ledger.read(lambda db: search.find(db, request_id))):
        return await visit.page("request_missing", 404, request_id=request_id[:100])
    call, has_ended = found
    bills = [bill_of(attempt) for attempt in call["attempts"]]
    amounts = [*(line.amount for bill in bills for line in bill), *(to_money(one["cost"]) for one in call["attempts"])]
    return await visit.page(
        "request",
        call=call,
        has_ended=has_ended,
        story=story_of(call),
        timeline=timeline_of(call),
        bills=bills,
        decimals=decimals_to_show(amounts),
    )


def _filter(visit: Visit, name: str) -> str:
    """Spaces around a name come from pasting, but those around a user may be the caller's own."""
    value = visit.asked(name) or ""
    return value if name == "user" else value.strip()


def _place(visit: Visit) -> search.Place | None:
    if text := visit.asked("before"):
        moment, _, request_id = text.partition(":")
        if not (moment.isdecimal() and len(moment) < 17 and request_id.isprintable()):
            raise BadQuery("That is not a place in the list. Start again from Requests.")
        return search.Place(int(moment), request_id)
    until = read_moment(visit.asked("until"), visit.policy.timezone, visit.now.timestamp())
    return None if until is None else search.Place(max(0, int(until * 1000)))
