"""Shows the guard rolling back a canary version of a prompt that costs too much."""

from typing import Any

from gateway.demo.client import SceneFailed, poll_until
from gateway.demo.context import SceneContext, gather_answered

_PROMPT = "support-answer"
# The guard needs 30 users on each version, and first looks after 40 of the candidate's calls.
_USERS_AT_ONCE = 60
_MAX_ROUNDS = 15


async def play(context: SceneContext) -> None:
    prompt = await _prompt(context)
    if len(prompt["rollout"]) < 2:
        raise SceneFailed(f"`{_PROMPT}` has no new version in its rollout.")
    candidate, share, stable = prompt["rollout"][0]["version"], prompt["rollout"][0]["percent"], prompt["stable"]
    context.say(f"{share:g}% of acme's users get `{_PROMPT}` {candidate} in place of {stable}. Customers write in.")
    served: dict[str, str] = {}
    while not prompt["rollbacks"]:
        if len(served) >= _USERS_AT_ONCE * _MAX_ROUNDS:
            raise SceneFailed(
                f"After {len(served)} calls nothing is rolled back. {(await _report(context))['verdict']}"
            )
        served |= await _versions_for(context, [f"customer-{len(served) + n}" for n in range(_USERS_AT_ONCE)])
        prompt = await _prompt(context)

    async def has_every_call() -> bool:
        return bool(sum(row["requests"] for row in (await _report(context))["versions"]) >= len(served))

    await poll_until(has_every_call)
    for row in (await _report(context))["versions"]:
        tokens, cost = row["input_tokens_per_call"], context.money(row["cost_per_call"])
        context.say(f"{row['version']}  {row['users']:>4} users  {tokens:>4,.0f} input tokens and {cost} a call")
    rollback = prompt["rollbacks"][0]
    if rollback["actor"] != "guard":
        raise SceneFailed(f"The operator `{rollback['actor']}` rolled {rollback['version']} back before the guard did.")
    context.say(f"The guard has rolled {rollback['version']} back for acme by itself: {rollback['reason']}.")

    affected = [user for user, version in served.items() if version == rollback["version"]][:_USERS_AT_ONCE]

    async def all_moved() -> bool:
        return set((await _versions_for(context, affected)).values()) == {stable}

    if not await poll_until(all_moved):
        raise SceneFailed(f"Some of its users still do not get {stable}.")
    context.say(f"{len(affected)} of its users write again, and all get {stable}.")


async def _versions_for(context: SceneContext, users: list[str]) -> dict[str, str]:
    """Send a call for each user, and return the version of the prompt that each one got."""
    options = {"prompt": _PROMPT, "variables": {"company": "Acme"}, "tags": {"feature": "support"}}
    replies = await gather_answered(
        context.chat("acme", "chat", "My parcel is late.", {**options, "user": u}) for u in users
    )
    return {user: reply.header("prompt").rpartition("@")[2] for user, reply in zip(users, replies, strict=True)}


async def _prompt(context: SceneContext) -> Any:
    for prompt in (await context.client.get("/admin/prompts"))["prompts"]:
        if prompt["name"] == _PROMPT:
            return prompt
    raise SceneFailed(f"The policy has no prompt `{_PROMPT}`, which this scene uses.")


async def _report(context: SceneContext) -> Any:
    return await context.client.get(f"/admin/prompts/{_PROMPT}/report")
