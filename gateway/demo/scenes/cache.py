"""Shows repeated questions being answered from the cache, at no cost."""

from collections.abc import Iterable
from statistics import median

from gateway.demo.client import DemoReply, SceneFailed
from gateway.demo.context import SceneContext, gather_answered

_QUESTIONS = ("How do I reset my password?", "Where is my invoice?", "Can I return a gift?", "When do you deliver?")
_REPEATS = 10


async def play(context: SceneContext) -> None:
    context.say(f"acme's users ask `faq` {len(_QUESTIONS)} questions. Then others ask the same, some in lower case.")
    first = await context.client.records(await _ask(context, "early", _QUESTIONS))
    later = []
    for repeat in range(_REPEATS):
        questions = [question.lower() if repeat % 2 else question for question in _QUESTIONS]
        later += await context.client.records(await _ask(context, f"visitor-{repeat}", questions))
    if not (hits := [record for record in later if record["cache"] == "hit"]):
        raise SceneFailed(f"None of the {len(later)} repeats came from the cache.")
    slow, fast = (median(record["duration_ms"] for record in records) for records in (first, hits))
    cost = context.money(*(record["cost"] for record in first))
    context.say(f"The first {len(first)} went to the provider, took a median of {slow:,.0f} ms, and cost {cost}.")
    cost, saved = (context.money(*(hit[amount] for hit in hits)) for amount in ("cost", "saved"))
    context.say(f"{len(hits)} of {len(later)} repeats were hits, took {fast:,.1f} ms, cost {cost}, and saved {saved}.")


async def _ask(context: SceneContext, user: str, questions: Iterable[str]) -> list[DemoReply]:
    options = {"user": user, "tags": {"feature": "faq"}}
    return await gather_answered(
        context.chat("acme", "faq", question, options, temperature=0) for question in questions
    )
