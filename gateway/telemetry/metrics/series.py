"""Figures in plain dictionaries, since a call adds to a dozen series and has microseconds to do it in."""

from bisect import bisect_left
from collections import defaultdict
from typing import Any, TypeAlias

from gateway.telemetry.metrics.catalogue import ALL, Metric

SEPARATOR = "\0"

# By label values joined with SEPARATOR. A histogram's value is a list: each bucket's own count, and then the sum.
Series: TypeAlias = dict[str, Any]
SeriesByMetric: TypeAlias = dict[Metric, Series]


class MetricValues:
    """One worker's counters and histograms."""

    def __init__(self) -> None:
        self.figures: SeriesByMetric = {metric: defaultdict(int) for metric in ALL if metric.accumulates}

    def add(self, metric: Metric, key: str, amount: float = 1) -> None:
        self.figures[metric][key] += amount

    def observe(self, metric: Metric, key: str, seconds: float) -> None:
        series = self.figures[metric]
        if (counts := series.get(key)) is None:
            counts = series[key] = [0] * (len(metric.bounds) + 2)
        counts[bisect_left(metric.bounds, seconds)] += 1
        counts[-1] += seconds


def key_of(*values: str) -> str:
    return SEPARATOR.join(values)


def combine(metric: Metric, into: Series, key: str, value: Any) -> None:
    if key not in into:
        into[key] = value
    elif metric.kind == "histogram":
        into[key] = [one + other for one, other in zip(into[key], value, strict=True)]
    elif metric.kind in ("highest", "shared"):
        into[key] = max(into[key], value)
    else:
        into[key] += value
