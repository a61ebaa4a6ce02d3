"""The values of metrics: counting them, merging those of several workers, and writing them in Prometheus's format.

Merging and writing run on the event loop, in slices of about a millisecond. A thread would be worse for calls, since it
would hold the GIL for five milliseconds after each of the loop's system calls.
"""

import asyncio
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import Any, TypeAlias

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from gateway.telemetry.metrics.catalogue import ALL, Metric

# The values of a metric's labels, in the catalogue's order.
LabelValues: TypeAlias = tuple[str, ...]
# One metric's values. Each is a number, or for a histogram a list of each bucket's own count and then the sum.
Series: TypeAlias = dict[LabelValues, Any]
SeriesByMetric: TypeAlias = dict[Metric, Series]

_FAMILIES = {"counter": CounterMetricFamily, "histogram": HistogramMetricFamily}  # The other kinds are gauges.
_SAMPLES_MERGED_AT_ONCE = 2000
_SAMPLES_WRITTEN_AT_ONCE = 100


class MetricValues:
    """One worker's counters and histograms."""

    def __init__(self) -> None:
        self.by_metric: SeriesByMetric = {metric: {} for metric in ALL if metric.is_cumulative}

    def add(self, metric: Metric, labels: LabelValues, amount: int = 1) -> None:
        series = self.by_metric[metric]
        series[labels] = series.get(labels, 0) + amount

    def observe(self, metric: Metric, labels: LabelValues, seconds: float) -> None:
        series = self.by_metric[metric]
        if (counts := series.get(labels)) is None:
            counts = series[labels] = [0] * (len(metric.buckets) + 2)  # with +Inf and the sum
        counts[bisect_left(metric.buckets, seconds)] += 1
        counts[-1] += seconds


def merge_value(metric: Metric, into: Series, labels: LabelValues, value: Any) -> None:
    """Merge one value into a series, by sum or by maximum as the metric's kind asks."""
    if labels not in into:
        into[labels] = value
    elif metric.kind == "histogram":
        into[labels] = [one + other for one, other in zip(into[labels], value, strict=True)]
    elif metric.kind in ("highest", "shared"):
        into[labels] = max(into[labels], value)
    else:
        into[labels] += value


async def merge(metric: Metric, into: Series, other: Series) -> None:
    """Merge another worker's series into `into`."""
    for part in _slices(metric, other, _SAMPLES_MERGED_AT_ONCE):
        for labels, value in part:
            merge_value(metric, into, labels, value)
        await asyncio.sleep(0)


async def render(metric: Metric, series: Series, run_id: str) -> bytes:
    """Return a metric in Prometheus's text format.

    Counters and histograms get the extra label `run`, an id that is new at each start of the replica. So a restart
    begins new series, and no series ever falls.
    """
    pieces: list[bytes] = []
    for part in _slices(metric, series, _SAMPLES_WRITTEN_AT_ONCE):
        text = generate_latest(_SliceCollector(metric, part, run_id))
        pieces.append(text.split(b"\n", 2)[2] if pieces else text)  # HELP and TYPE may appear only once.
        await asyncio.sleep(0)
    return b"".join(pieces)


def _slices(metric: Metric, series: Series, samples: int) -> Iterator[list[tuple[LabelValues, Any]]]:
    """Split a series into parts of about this many samples. A histogram has a sample for each bucket."""
    items, size = iter(series.items()), max(1, samples // (1 + len(metric.buckets)))
    while part := list(islice(items, size)):
        yield part


@dataclass
class _SliceCollector(Collector):
    metric: Metric
    values: list[tuple[LabelValues, Any]]
    run_id: str

    def collect(self) -> Iterable[CounterMetricFamily | GaugeMetricFamily | HistogramMetricFamily]:
        metric = self.metric
        extra = {"run": self.run_id} if metric.is_cumulative else {}
        family = _FAMILIES.get(metric.kind, GaugeMetricFamily)(
            metric.name, metric.help, labels=[*metric.labels, *extra]
        )
        bounds = [*map(str, metric.buckets), "+Inf"]
        for labels, value in self.values:
            if isinstance(family, HistogramMetricFamily):
                *counts, total = value
                family.add_metric([*labels, self.run_id], list(zip(bounds, accumulate(counts), strict=True)), total)
            else:
                family.add_metric([*labels, *extra.values()], value / metric.scale)
        yield family
