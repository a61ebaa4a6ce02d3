from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import TypeVar

T = TypeVar("T")


def text_runs(items: Iterable[T], is_text: Callable[[T], bool]) -> Iterator[list[T]]:
    """Neighbouring blocks of text read as one text, so a stop sequence may span them. It cannot span a tool call."""
    return (list(run) for text, run in groupby(items, is_text) if text)
