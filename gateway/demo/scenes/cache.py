from collections.abc import Iterable
from statistics import median

from gateway.demo.client import DemoReply, SceneFailed
from gateway.demo.context import SceneContext, answers

_QUESTIONS = ("How do I reset my password?", "Where is my invoice?", "Can I return a gift?", "When do you deliver?")
_REPEATS = 10


async def play(stage: SceneContext) -> None:
    stage.say(f"acme's users ask `faq` {len(_QUESTIONS)} questions. Then others ask the same, some in lower case.")
    first = await stage.client.records(await _ask(stage, "early", _QUESTIONS))
    later = []
    for turn in range(_REPEATS):
        questions = [question.lower() if turn % 2 else question for question in _QUESTIONS]
        later += await stage.client.records(await _ask(stage, f"visitor-{turn}", questions))
    if not (hits := [record for record in later if record["cache"] == "hit"]):
        raise SceneFailed(f"None of the {len(later)} repeats came from the cache.")
    slow, fast = (median(record["duration_ms"] for record in records) for records in (first, hits))
    cost = stage.money(*(record["cost"] for record in first))
    stage.say(f"The first {len(first)} went to the provider, took a median of {slow:,.0f} ms, and cost {cost}.")
    cost, saved = (stage.money(*(hit[amount] for hit in hits)) for amount in ("cost", "saved"))
    stage.say(f"{len(hits)} of {len(later)} repeats were hits, took {fast:,.1f} ms, cost {cost}, and saved {saved}.")


async def _ask(stage: SceneContext, user: str, questions: Iterable[str]) -> list[DemoReply]:
    options = {"user": user, "tags": {"feature": "faq"}}
    return await answers(stage.chat("acme", "faq", question, options, temperature=0) for question in questions)
