"""What a scene has to work with.

Where the demo speaks.
"""

import asyncio
import contextlib
import os
import shutil
import textwrap
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass
from typing import Any

from gateway.config.policy import Model, Policy
from gateway.demo.client import DemoClient, DemoReply, SceneFailed, all_answered
from gateway.model.money import format_money, to_money


@dataclass(frozen=True, slots=True)
class SceneContext:
    client: DemoClient
    policy: Callable[[], Policy]  # the one in force, which may be edited while the story runs
    say: Callable[[str], None]

    def model(self, name: str) -> Model:
        if not (model := self.policy().models.get(name)):
            raise SceneFailed(f"The policy has no model `{name}`, which this scene calls.")
        return model

    async def chat(self, tenant: str, model: str, text: str, options: dict[str, Any], **fields: Any) -> DemoReply:
        """The story makes hundreds of calls, which nobody should find on a real bill."""
        policy = self.policy()
        versions = (version.content for prompt in policy.prompts.values() for version in prompt.versions.values())
        budgets = (*policy.budgets, *(budget for owner in policy.tenants.values() for budget in owner.budgets))
        cheaper = (budget.downgrade.model for budget in budgets if budget.downgrade)
        for name in {model, *cheaper, *(version.model for version in versions if version.model)}:
            if real := [target.provider.name for target in self.model(name).targets if not target.provider.simulation]:
                raise SceneFailed(
                    f"`{name}` leads to the provider `{real[0]}`, and the story calls only simulated ones."
                )
        return await self.client.chat(tenant, model, text, options, **fields)

    def money(self, *amounts: str) -> str:
        """Their exact sum."""
        return f"{format_money(sum(map(to_money, amounts)))} {self.policy().currency}"


async def at_once(calls: Iterable[Coroutine[Any, Any, DemoReply]]) -> list[DemoReply]:
    """If one raises, none of the others is left running."""
    tasks = list(map(asyncio.create_task, calls))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def answers(calls: Iterable[Coroutine[Any, Any, DemoReply]]) -> list[DemoReply]:
    return all_answered(await at_once(calls))


_INDENT = " " * 5
_WIDEST = 110


class DemoOutput:
    """Unbuffered, so that a pipe gets each line as it happens."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def write(self, text: str) -> None:
        left = text.encode(errors="surrogateescape")  # a folder's name need not be UTF-8
        with contextlib.suppress(OSError):  # A reader that has left, such as `head`, is no reason to stop serving.
            while left:
                left = left[os.write(self._descriptor, left) :]

    def line(self, text: str) -> None:
        """One line of a scene. Only a terminal gets it wrapped."""
        lines = [text]
        if os.isatty(self._descriptor):
            width = max(min(shutil.get_terminal_size().columns, _WIDEST) - len(_INDENT), 20)
            lines = textwrap.wrap(text, width, subsequent_indent="  ", break_on_hyphens=False)
        self.write("".join(f"{_INDENT}{line}\n" for line in lines))
