"""Figures in Prometheus's text format.

The work is done on the event loop, about a millisecond at a time. In a thread it would hold the interpreter's lock for
five milliseconds after each of the loop's system calls.
"""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, islice

import prometheus_client
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from gateway.telemetry.metrics.catalogue import Metric
from gateway.telemetry.metrics.series import SEPARATOR, Series, combine

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SAMPLES_AT_ONCE = 100
_SUMS_AT_ONCE = 2000


@dataclass
class _Slice(Collector):
    metric: Metric
    samples: list[Sample]

    def collect(self) -> Iterator[prometheus_client.Metric]:
        kind = self.metric.kind if self.metric.accumulates else "gauge"
        family = prometheus_client.Metric(self.metric.name.removesuffix("_total"), self.metric.help, kind)
        family.samples = self.samples
        yield family


async def add_up(metric: Metric, total: Series, part: Series) -> None:
    items, at_once = iter(part.items()), _SUMS_AT_ONCE // (1 + len(metric.bounds) // 5)
    while some := list(islice(items, at_once)):
        for key, value in some:
            combine(metric, total, key, value)
        await asyncio.sleep(0)


async def render(metric: Metric, series: Series, run: str) -> list[bytes]:
    pieces: list[bytes] = []
    samples = _samples(metric, series, {"run": run} if metric.accumulates else {})
    while some := list(islice(samples, _SAMPLES_AT_ONCE)):
        text = prometheus_client.generate_latest(_Slice(metric, some))
        pieces.append(text.split(b"\n", 2)[2] if pieces else text)  # HELP and TYPE stand once
        await asyncio.sleep(0)
    return pieces


def _samples(metric: Metric, series: Series, common: dict[str, str]) -> Iterator[Sample]:
    bounds = [*map(str, metric.bounds), "+Inf"]
    for key, value in series.items():
        labels = dict(zip(metric.labels, key.split(SEPARATOR), strict=False), **common)
        if metric.kind != "histogram":
            yield Sample(metric.name, labels, value / metric.scale)
            continue
        *counts, seconds = value
        for bound, count in zip(bounds, accumulate(counts), strict=True):
            yield Sample(f"{metric.name}_bucket", {**labels, "le": bound}, count)
        yield Sample(f"{metric.name}_count", labels, sum(counts))
        yield Sample(f"{metric.name}_sum", labels, seconds)
