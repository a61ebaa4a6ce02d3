"""What is wrong with a policy, and where."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass

# Messages repeat the names in a policy, and a key can be pasted where a name belongs.
_SHAPED_LIKE_A_KEY = re.compile(r"(?<![\w-])(?:(?:gw|sk|xai)-|gsk_|AIza)[\w-]*[A-Za-z0-9]{16}[\w-]*")
_WORDS = re.compile(r"[A-Za-z]{1,14}(?:[ _.-](?:[A-Za-z]{1,14}|[0-9][a-z]?)){0,3}")


@dataclass(frozen=True, slots=True)
class PolicyFault:
    message: str  # the cause and the fix; never a value that could be a secret
    file: str = ""
    line: int = 0
    key: str = ""

    def __post_init__(self) -> None:
        for name in ("message", "key"):
            object.__setattr__(self, name, _SHAPED_LIKE_A_KEY.sub("<secret>", getattr(self, name)))

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return ": ".join(part for part in (place, self.key, self.message) if part)


class PolicyError(Exception):
    """Built from faults or plain messages. Its text has one line for each."""

    def __init__(self, *faults: PolicyFault | str) -> None:
        distinct = dict.fromkeys(PolicyFault(fault) if isinstance(fault, str) else fault for fault in faults)
        self.faults = tuple(sorted(distinct, key=lambda fault: (fault.file, fault.line)))
        super().__init__(*self.faults)

    def __str__(self) -> str:
        return "\n".join(map(str, self.faults))


def is_words(name: str) -> bool:
    """A setting's name that does not look like this may be a misplaced secret, and is not repeated."""
    return _WORDS.fullmatch(name) is not None


def closest(word: str, choices: Iterable[str]) -> str | None:
    by_folded = {choice.casefold(): choice for choice in choices}
    folded = word.casefold()
    # In a word as short as `rpm`, two swapped letters look no closer to difflib than another word does.
    swapped = [choice for choice in by_folded if sorted(choice) == sorted(folded)]
    matches = difflib.get_close_matches(folded, swapped or by_folded, n=1, cutoff=0.3 if swapped else 0.65)
    return by_folded[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """The fix for a word that is not one of the choices."""
    names = list(choices)
    if match := closest(word, names):
        return f"Did you mean `{match}`?"
    if not names:
        return "None is defined."
    return f"Use one of: {', '.join(names[:20])}{', ...' if len(names) > 20 else '.'}"
