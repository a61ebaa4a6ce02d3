"""One worker's metrics, and its view of the whole replica's."""

import asyncio
import logging
from pathlib import Path

import orjson

from gateway.config.policy import Policy
from gateway.telemetry.hooks import CompletedCall
from gateway.telemetry.metrics import catalogue, exposition
from gateway.telemetry.metrics.calls import count_call
from gateway.telemetry.metrics.labels import LabelLimiter
from gateway.telemetry.metrics.multiprocess import GAUGES, WorkerFiles, decode, encode
from gateway.telemetry.metrics.series import MetricValues, Series, SeriesByMetric, key_of

log = logging.getLogger("gateway.telemetry")


class Metrics:
    def __init__(self, policy: Policy, run: str, folder: Path | None = None) -> None:
        """`folder` is shared with the replica's other workers. With one, this blocks and can raise OSError."""
        self.tally = MetricValues()
        self.labels = LabelLimiter(policy, folder)
        self.reload_failed = False
        self.budget_refresh: asyncio.Task[None] | None = None  # the latest, which scrapes share
        self._run = run
        self._seat = WorkerFiles(folder) if folder else None
        self._writing, self._scraping = asyncio.Lock(), asyncio.Lock()
        self._can_write = True
        inherited = self._seat.inherited() if self._seat else {}
        for metric, series in self.tally.figures.items():
            series.update(inherited.get(metric.name, {}))
        for result in ("ok", "failed"):
            self.tally.add(catalogue.RELOADS, result, 0)

    def on_call_completed(self, call: CompletedCall) -> None:
        count_call(self.tally, self.labels, call.record)

    def count_feedback(self, record_json: bytes, rating: str) -> None:
        call = orjson.loads(record_json)
        version = self.labels.version(call.get("prompt"), call.get("prompt_version"))
        self.tally.add(catalogue.FEEDBACK, key_of(version, rating))

    def count_reload(self, policy: Policy | None) -> None:
        self.reload_failed = policy is None
        self.tally.add(catalogue.RELOADS, "failed" if policy is None else "ok")
        if policy:
            self.labels.apply(policy)

    async def publish(self, own_gauges: SeriesByMetric) -> None:
        """Lets the other workers see this one's figures."""
        if self._seat:
            # Shielded, since a thread that outlived the lock would share its draft with the next.
            await asyncio.shield(self._write(self._seat, own_gauges))

    async def scrape(self, own_gauges: SeriesByMetric, shared_gauges: SeriesByMetric) -> bytes:
        async with self._scraping:
            # Counters come from the files alone. Were this worker's own fresher, the next scrape could see them fall.
            await self.publish(own_gauges)
            stored = await asyncio.to_thread(self._seat.read_all) if self._seat else {}
            others = [decode(gauges) for gauges in stored.get(GAUGES, ())]
            pieces = []
            for metric in catalogue.ALL:
                total: Series = {**own_gauges.get(metric, {}), **shared_gauges.get(metric, {})}
                if metric.accumulates and not self._seat:
                    total = self.tally.figures[metric].copy()
                for content in stored.get(metric.name, ()):
                    await exposition.add_up(metric, total, decode(content))
                for gauges in others:
                    await exposition.add_up(metric, total, gauges.get(metric.name, {}))
                pieces += await exposition.render(metric, total, self._run)
            return b"".join(pieces)

    async def close(self) -> None:
        if self._seat:
            await self.publish({})
            await asyncio.to_thread(self._seat.leave)

    async def _write(self, seat: WorkerFiles, own_gauges: SeriesByMetric) -> None:
        async with self._writing:
            contents = {GAUGES: encode({metric.name: series for metric, series in own_gauges.items()})}
            for metric, series in self.tally.figures.items():
                if series:
                    contents[metric.name] = encode(series)
                    await asyncio.sleep(0)
            try:
                await asyncio.to_thread(seat.write, contents)
                self._can_write = True
            except OSError as error:
                if self._can_write:
                    message = "The data folder and shared memory both refuse metrics, so counters stand still."
                    log.error(message, extra={"fields": {"cause": error.strerror}})
                self._can_write = False
