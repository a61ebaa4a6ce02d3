"""What a scene has to work with."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass
from typing import Any

from gateway.config.policy import Model, Policy
from gateway.demo.client import Client, Reply, Surprise, all_answered
from gateway.model.money import format_money, to_money


@dataclass(frozen=True, slots=True)
class Stage:
    client: Client
    policy: Callable[[], Policy]  # the one in force, which may be edited while the story runs
    say: Callable[[str], None]

    def model(self, name: str) -> Model:
        if not (model := self.policy().models.get(name)):
            raise Surprise(f"The policy has no model `{name}`, which this scene calls.")
        return model

    async def chat(self, tenant: str, model: str, text: str, options: dict[str, Any], **fields: Any) -> Reply:
        """The story makes hundreds of calls, which nobody should find on a real bill."""
        policy = self.policy()
        versions = (version.content for prompt in policy.prompts.values() for version in prompt.versions.values())
        budgets = (*policy.budgets, *(budget for owner in policy.tenants.values() for budget in owner.budgets))
        cheaper = (budget.downgrade.model for budget in budgets if budget.downgrade)
        for name in {model, *cheaper, *(version.model for version in versions if version.model)}:
            if real := [target.provider.name for target in self.model(name).targets if not target.provider.simulation]:
                raise Surprise(f"`{name}` leads to the provider `{real[0]}`, and the story calls only simulated ones.")
        return await self.client.chat(tenant, model, text, options, **fields)

    def money(self, *amounts: str) -> str:
        """Their exact sum."""
        return f"{format_money(sum(map(to_money, amounts)))} {self.policy().currency}"


async def at_once(calls: Iterable[Coroutine[Any, Any, Reply]]) -> list[Reply]:
    """If one raises, none of the others is left running."""
    tasks = list(map(asyncio.create_task, calls))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def answers(calls: Iterable[Coroutine[Any, Any, Reply]]) -> list[Reply]:
    return all_answered(await at_once(calls))
