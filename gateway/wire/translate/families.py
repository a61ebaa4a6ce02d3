"""What a model's name says about the settings that it takes. An unknown name is taken for a current model."""

import re

from gateway.model.chat_request import Effort, Reasoning
from gateway.wire.translate.translation import Translation

# The names of fine-tunes and deployments can have any prefix. In `cerebras-gpt-6.7b` the number is a size.
_GPT = re.compile(r"(?:(?<![a-z])|chat)gpt-(?![\d.]+[bm]\b)(\d)(?:\.(\d))?")
_O_SERIES = re.compile(r"(?:^|/|ft:)o\d")
_CLAUDE = re.compile(r"claude-(?:[a-z]+-)?(\d)(?:[-.](\d)(?!\d))?")
_GEMINI = re.compile(r"gemini-(\d)(?:\.(\d))?")
_MISTRAL = re.compile(r"(?:mi[sx]|minis|magis|codes|devs|pix)tral", re.IGNORECASE)
CURRENT = (99, 0)  # the version of a model whose name gives none

_BUDGETS: dict[Effort, int] = {"none": 0, "minimal": 1024, "low": 2048, "medium": 8192, "high": 16384}
LARGEST_BUDGET = 24576


def _version(pattern: re.Pattern[str], model: str) -> tuple[int, int] | None:
    return (int(found[1]), int(found[2] or 0)) if (found := pattern.search(model)) else None


def claude_version(model: str) -> tuple[int, int]:
    return _version(_CLAUDE, model) or CURRENT


def gemini_version(model: str) -> tuple[int, int]:
    return _version(_GEMINI, model) or CURRENT


def gpt_version(model: str) -> tuple[int, int] | None:
    return _version(_GPT, model)


def is_claude(model: str) -> bool:
    return "claude" in model


def is_mistral(model: str) -> bool:
    return _MISTRAL.search(model) is not None


def is_gpt_without_reasoning(model: str) -> bool:
    return (_version(_GPT, model) or CURRENT) < (5, 0)


def is_openai_model(model: str) -> bool:
    return (_GPT.search(model) or _O_SERIES.search(model)) is not None


def rejects_sampling(model: str) -> bool:
    return (_version(_GPT, model) or (0, 0)) >= (5, 0) or _O_SERIES.search(model) is not None or is_claude(model)


def budget_of(reasoning: Reasoning) -> int:
    """Return the thinking budget in tokens, derived from the effort if the caller gave none."""
    return reasoning.budget or _BUDGETS.get(reasoning.effort or "medium", LARGEST_BUDGET)


def effort_of(reasoning: Reasoning) -> Effort | None:
    """Return the reasoning effort, derived from the budget if the caller gave none."""
    if reasoning.effort or not reasoning.budget:
        return reasoning.effort
    return "low" if reasoning.budget < 4096 else "medium" if reasoning.budget < 16384 else "high"


def openai_effort(reasoning: Reasoning | None, translation: Translation) -> Effort | None:
    """Return the nearest effort that the model is known to take, or None to send no effort."""
    if reasoning is None or (effort := effort_of(reasoning)) is None:
        return None
    version = _version(_GPT, translation.model) or (0, 0)
    if is_gpt_without_reasoning(translation.model) or (effort == "none" and version < (5, 1)):
        translation.drop("reasoning_effort")
        return None
    if effort in ("xhigh", "max"):
        return "xhigh" if version >= (5, 2) else "high"
    return "low" if effort == "minimal" else effort


def sampling_for(values: dict[str, float], names: dict[str, str], translation: Translation) -> dict[str, float]:
    """Return the sampling settings that the target takes, and note the others as dropped.

    `names` maps neutral names to the provider's, for the settings that its API has.
    """
    taken = {} if not values or rejects_sampling(translation.model) else names
    if "seed" in values and is_mistral(translation.model):  # Mistral refuses a field of that name.
        taken = {name: theirs for name, theirs in taken.items() if name != "seed"}
    for name in values:
        if name not in taken:
            translation.drop(name)
    return {taken[name]: value for name, value in values.items() if name in taken}
