"""Errors in a policy, each with its file and line, and "did you mean" suggestions for their messages."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass

# Messages quote names from the policy, and an API key can be pasted where a name belongs.
_API_KEY = re.compile(r"(?<![\w-])(?:(?:gw|sk|xai)-|gsk_|AIza)[\w-]*[A-Za-z0-9]{16}[\w-]*")
_FEW_SHORT_WORDS = re.compile(r"[A-Za-z]{1,14}(?:[ _.-](?:[A-Za-z]{1,14}|[0-9][a-z]?)){0,3}")


@dataclass(frozen=True, slots=True)
class PolicyFault:
    """One error or warning about a policy. Anything in it that looks like an API key is redacted."""

    message: str  # the cause and the fix; never a value that could be a secret
    file: str = ""
    line: int = 0  # 0 if it is about the whole file
    key: str = ""  # the setting's path, such as `tenants.acme.keys[0]`

    def __post_init__(self) -> None:
        for name in ("message", "key"):
            object.__setattr__(self, name, _API_KEY.sub("<secret>", getattr(self, name)))

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return ": ".join(part for part in (place, self.key, self.message) if part)


class PolicyError(Exception):
    """The policy is invalid. The message has one line for each fault, in the order of files and lines."""

    def __init__(self, *faults: PolicyFault | str) -> None:
        distinct = dict.fromkeys(PolicyFault(fault) if isinstance(fault, str) else fault for fault in faults)
        self.faults = tuple(sorted(distinct, key=lambda fault: (fault.file, fault.line)))
        super().__init__(*self.faults)

    def __str__(self) -> str:
        return "\n".join(map(str, self.faults))


def is_safe_to_show(name: str) -> bool:
    """Return whether a name looks like a setting's. Any other may be a misplaced secret, which no message quotes."""
    return _FEW_SHORT_WORDS.fullmatch(name) is not None


def closest(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `word` is probably a misspelling of, or None if none is close."""
    by_folded = {choice.casefold(): choice for choice in choices}
    folded = word.casefold()
    # In a word as short as `rpm`, two swapped letters look no closer to difflib than another word does.
    swapped = [choice for choice in by_folded if sorted(choice) == sorted(folded)]
    matches = difflib.get_close_matches(folded, swapped or by_folded, n=1, cutoff=0.3 if swapped else 0.65)
    return by_folded[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that says what to write instead of `word`, which is not one of the choices."""
    names = list(choices)
    if match := closest(word, names):
        return f"Did you mean `{match}`?"
    if not names:
        return "None is defined."
    return f"Use one of: {', '.join(names[:20])}{', ...' if len(names) > 20 else '.'}"
