"""Finding stop sequences in text that arrives in pieces."""

from collections.abc import Iterable


class StopSequences:
    __slots__ = ("_longest", "_sequences", "first_letters")

    def __init__(self, sequences: Iterable[str]) -> None:
        """There must be at least one sequence, and none may be empty."""
        self._sequences = sorted(sequences, key=len)
        self._longest = len(self._sequences[-1])
        self.first_letters = {sequence[0] for sequence in self._sequences}

    def find(self, text: str) -> tuple[int, str] | None:
        """The match that starts earliest; of two that start together, the shorter."""
        best = None
        for sequence in self._sequences:
            start = text.find(sequence)
            if start >= 0 and (best is None or start < best[0]):
                best = start, sequence
        return best

    def unfinished_match(self, text: str, before: int) -> int | None:
        """The first position before `before` from which the rest of the text could still grow into a match."""
        for start in range(max(0, len(text) - self._longest + 1), before):
            if text[start] in self.first_letters:
                tail = text[start:]
                if any(sequence.startswith(tail) for sequence in self._sequences):
                    return start
        return None


class StopFilter:
    """Lets through what `StopSequences.find` would leave of the whole text, however that is split."""

    __slots__ = ("_stops", "held", "matched")

    def __init__(self, stops: StopSequences) -> None:
        self._stops = stops
        self.held = ""
        self.matched: str | None = None

    def feed(self, piece: str, *, last: bool = False) -> str:
        """Returns the text that is now known to come before any stop. `last` gives up on unfinished matches."""
        if self.matched is not None:
            return ""
        text, self.held = self.held + piece, ""
        end, matched = self._stops.find(text) or (len(text), None)
        # Even a whole match waits while a longer sequence that starts before it may yet complete.
        if not last and (start := self._stops.unfinished_match(text, end)) is not None:
            self.held = text[start:]
            return text[:start]
        self.matched = matched
        return text[:end]


def cut_pieces(pieces: list[str], stops: StopSequences) -> tuple[int, str, str] | None:
    """Reads the pieces as one text. Gives the index of the piece where a stop begins, its kept part, and the stop."""
    if (match := stops.find("".join(pieces))) is None:
        return None
    start, sequence = match
    index = 0
    while start >= len(pieces[index]):
        start -= len(pieces[index])
        index += 1
    return index, pieces[index][:start], sequence
