from gateway.simulator.quota import Quota
from gateway.simulator.stats import Stats


class Meter:
    """Books one call's tokens to the quota and the stats. Making one admits the call, or raises a 429."""

    def __init__(self, quota: Quota, stats: Stats, input_tokens: int, reserved_output: int) -> None:
        quota.admit(input_tokens + reserved_output)
        stats.charged_tokens += input_tokens + reserved_output
        self._quota = quota
        self._stats = stats
        self._output_is_prepaid = reserved_output > 0

    def count_output(self, tokens: int) -> None:
        self._stats.output_tokens += tokens
        if not self._output_is_prepaid:
            self._quota.charge(tokens)
            self._stats.charged_tokens += tokens
