"""Titles which say that the figures below them are not in whole units."""

import re

from gateway.ledger.reconcile.currencies import SIGN
from gateway.ledger.reconcile.table import FileError, Row, text_of

# `'000` and `$000` are scales. `12'000` is a number.
_SCALE = re.compile(
    r"\bin (cents|thousands|millions|lakhs?|crores?|tausend|milliers|miles)\b|(?<!\d)['’$€£(]000s?\b", re.IGNORECASE
)
_BETWEEN_CLAUSES = re.compile(r"[;,.]\s")
_MORE_THAN_TOKENS = re.compile(rf"cost|spend|amount|price|charge|cents|\band\b|[&/]|{SIGN.pattern}", re.IGNORECASE)


def refuse_scaled_figures(titles: list[Row], *, are_costs: bool) -> None:
    for row in titles:
        for clause in _BETWEEN_CLAUSES.split("; ".join(map(text_of, row.cells))):
            if (scale := _SCALE.search(clause)) and not (are_costs and _is_only_about_tokens(clause)):
                raise FileError(
                    f"Row {row.number} says {scale[0]!r}. Give the figures in whole units, and remove that."
                )


def _is_only_about_tokens(clause: str) -> bool:
    return "token" in clause.lower() and not _MORE_THAN_TOKENS.search(clause)
