"""Titles which say that the figures below them are not in whole units."""

import re

from gateway.ledger.reconcile.table import FileError, Row, text_of

_MANY = r"\b[ie]n[:; ]+(thousands|millions|lakhs?|crores?|tausend|milliers|miles)\b"
# `'000` and `$000` are scales. `12'000` and `(000-4711)` are numbers.
_SCALE = re.compile(rf"{_MANY}|\b[ie]n[:; ]+cents\b|(?<!\d)['’$€£(]000s?\b(?![-/]\d)", re.IGNORECASE)
# Only these wordings, since no list holds every word for money: "Token fees in thousands" scales the costs.
_SCALE_OF_TOKENS = re.compile(
    rf"{_MANY} of tokens\b"
    r"|(^|[;,.] |\()(all |input |(input and )?output )?(tokens|token counts?) (are )?"
    rf"\(?({_MANY}|['’(]000s?)(?=[;,.)]|$)",
    re.IGNORECASE,
)


def refuse_scaled_figures(titles: list[Row], *, are_costs: bool) -> None:
    for row in titles:
        title = "; ".join(filter(None, map(text_of, row.cells)))
        if scale := _SCALE.search(_SCALE_OF_TOKENS.sub(" ", title) if are_costs else title):
            said = " ".join(re.split("[:; ]+", scale[0]))
            raise FileError(f"Row {row.number} says {said!r}. Give the figures in whole units, and remove that.")
