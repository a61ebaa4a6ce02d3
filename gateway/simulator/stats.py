from dataclasses import dataclass, field


@dataclass(slots=True)
class Stats:
    """Totals since the simulator started."""

    calls: int = 0
    statuses: dict[str, int] = field(default_factory=dict)  # bounded: 200, and 400 to 599
    in_flight: int = 0
    abandoned: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    charged_tokens: int = 0

    def begin(self, status: int) -> None:
        self.calls += 1
        self.in_flight += 1
        self.statuses[str(status)] = self.statuses.get(str(status), 0) + 1

    def end(self, *, abandoned: bool) -> None:
        self.in_flight -= 1
        self.abandoned += abandoned
