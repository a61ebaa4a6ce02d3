from typing import Any

from gateway.demo.client import DemoReply, SceneFailed, all_answered, soon
from gateway.demo.context import SceneContext, at_once
from gateway.model.money import to_money

_AT_ONCE = 12
_MOST_ROUNDS = 10
_OPTIONS = {"user": "fay", "tags": {"feature": "agent"}}


async def play(stage: SceneContext) -> None:
    before = await _budget(stage)
    allowance = f"{stage.money(before['limit'])} a {before['per']}"
    stage.say(f"initech may spend {allowance}, and its agent is stuck in a loop, {_AT_ONCE} calls at a time.")
    replies: list[DemoReply] = []
    for _ in range(_MOST_ROUNDS):
        replies += await at_once(stage.chat("initech", "chat", "Try again.", _OPTIONS) for _ in range(_AT_ONCE))
        answered = all_answered([reply for reply in replies if reply.header("error") != "budget_exceeded"])
        if refusal := next((reply for reply in reversed(replies) if not reply.ok), None):
            break
    else:
        raise SceneFailed(f"{len(replies)} calls later, {stage.money((await _budget(stage))['left'])} is still left.")
    stage.say(f"{len(answered)} calls are answered, and then comes {refusal}")

    async def is_settled() -> bool:
        return not to_money((await _budget(stage))["held"])

    await soon(is_settled)
    after = await _budget(stage)
    spent = f"It has spent {stage.money(after['spent'])} of its {stage.money(after['limit'])}."
    if to_money(after["spent"]) > to_money(after["limit"]):
        raise SceneFailed(spent)
    stage.say(f"{spent} Each call's worst case is held beforehand, so it stops short of the limit.")


async def _budget(stage: SceneContext) -> Any:
    if not (budgets := (await stage.client.get("/gateway/budget", "initech"))["budgets"]):
        raise SceneFailed("initech has no budget to run out of.")
    return budgets[0]
