"""Versions against a baseline, as a whole or within each value of a tag."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import orjson

from gateway.model.money import format_money
from gateway.model.observation import Observation
from gateway.rules.figures import MEASURES, Figures, figures_of
from gateway.rules.rollout import version_order
from gateway.rules.statistics import Estimate, weighted_sum

MOST_VERSIONS = 20
MOST_GROUPS = 20
OTHER_VALUES = "(others)"


class Difference(NamedTuple):
    estimate: Estimate
    users: int  # on the side that has fewer


@dataclass(frozen=True, slots=True)
class Comparison:
    baseline: str
    versions: list[str]  # the highest first
    tag: str | None
    groups: dict[str | None, dict[str, Figures]]  # by the tag's value, then by version
    notes: list[str]

    def difference(self, version: str, measure: str) -> Difference | None:
        """Within each group, then weighted by the version's own traffic, so that a change of mix is no difference."""
        groups = self.groups.values()
        found = [(g[version].requests, d) for g in groups if (d := self._within(g, version, measure))]
        if not (requests := sum(weight for weight, _ in found)):
            return None
        estimate = weighted_sum((weight / requests, one.estimate) for weight, one in found)
        return Difference(estimate, max(one.users for _, one in found))

    def baseline_figure(self, version: str, measure: str) -> float:
        """What the baseline would have had on the version's traffic, in the groups that `difference` counts."""
        groups = [group for group in self.groups.values() if self._within(group, version, measure)]
        total = sum(group[version].requests * group[self.baseline].measures[measure].value for group in groups)
        return total / sum(group[version].requests for group in groups) if groups else 0

    def rows(self) -> list[dict[str, Any]]:
        return [self._row(value, version) for value in self.groups for version in self.versions]

    def _row(self, value: str | None, version: str) -> dict[str, Any]:
        figures = self.groups[value][version]
        differences = {
            name: dict(zip(("difference", "low", "high"), (_shown(name, n) for n in found.estimate), strict=True))
            for name in MEASURES
            if (found := self._within(self.groups[value], version, name))
        }
        return {
            "version": version,
            **({"tag": self.tag, "tag_value": value} if self.tag else {}),
            "requests": figures.requests,
            "users": figures.users,
            **dict.fromkeys(MEASURES),
            **{name: _shown(name, figure.value) for name, figure in figures.measures.items()},
            "cost": format_money(figures.cost),
            "against": self.baseline,
            "differences": differences,
        }

    def _within(self, group: dict[str, Figures], version: str, measure: str) -> Difference | None:
        ours, theirs = group[version].measures.get(measure), group[self.baseline].measures.get(measure)
        if version == self.baseline or not (ours and ours.estimate and theirs and theirs.estimate):
            return None
        return Difference(weighted_sum([(1, ours.estimate), (-1, theirs.estimate)]), min(ours.users, theirs.users))


def compare(calls: Sequence[Observation], listed: Sequence[str], baseline: str, tag: str | None = None) -> Comparison:
    """The `listed` versions are shown even with no calls."""
    notes = []
    busiest = [version for version, _ in Counter([call.version for call in calls]).most_common()]
    if len(busiest) > MOST_VERSIONS:
        notes.append(f"Only the {MOST_VERSIONS} busiest of {len(busiest):,} versions are shown.")
    versions = sorted({baseline, *listed, *busiest[:MOST_VERSIONS]}, key=version_order, reverse=True)
    values = _tag_values(calls, tag)
    cells: dict[tuple[str | None, str], list[Observation]] = {}
    for value, call in zip(values, calls, strict=True):
        cells.setdefault((value, call.version), []).append(call)
    groups = {
        value: {version: figures_of(cells.get((value, version), ())) for version in versions}
        for value, _ in Counter(values or [None]).most_common()
    }
    return Comparison(baseline, versions, tag, groups, notes + _cautions(groups, versions, baseline))


def _tag_values(calls: Sequence[Observation], tag: str | None) -> list[str | None]:
    read = cache(lambda tags: orjson.loads(tags).get(tag) if tags and tag else None)
    values = [read(call.tags) for call in calls]
    kept = {value for value, _ in Counter(values).most_common(MOST_GROUPS)}
    return [value if value in kept else OTHER_VALUES for value in values]


def _cautions(groups: dict[str | None, dict[str, Figures]], versions: list[str], baseline: str) -> list[str]:
    spans, hit_rates = {}, {}
    for version in versions:
        if own := [group[version] for group in groups.values() if group[version].requests]:
            times = [time for figures in own for time in figures.span or ()]
            spans[version] = min(times), max(times)
            hits = sum(figures.measures["cache_hit_rate"].value * figures.requests for figures in own)
            hit_rates[version] = hits / sum(figures.requests for figures in own)
    cautions = []
    for version in (version for version in spans if version != baseline and baseline in spans):
        starts, ends = zip(spans[version], spans[baseline], strict=True)
        if min(ends) - max(starts) < (max(ends) - min(starts)) / 2:
            cautions.append(f"{version} and {baseline} ran mostly at different times, which may explain a difference.")
        if abs(hit_rates[version] - hit_rates[baseline]) > 0.05:
            cautions.append(f"{version} and {baseline} differ in cache hits, which moves duration and cost.")
    return cautions


def _shown(measure: str, value: float) -> float | str:
    return format_money(round(value)) if measure == "cost_per_call" else round(value, 6)
