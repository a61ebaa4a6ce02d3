"""A target's prices, worked out once and then looked up.

From the prices that a policy states to a complete price list.
"""

from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

from gateway.config.prices.catalogue import LONGEST_NAME, Catalogue
from gateway.config.schema.prices import PriceSection, RatesSection, TariffSection
from gateway.model.money import UNIT, Money, Rates, to_money
from gateway.rules.prices import PriceList, Tariff, discounted

_CACHED_NAMES = 512


class TargetPrices:
    """Catalogue prices change with the date or the time of day, always on the minute, so the minute is in the key."""

    def __init__(
        self,
        table: PriceSection | None,
        catalogue: Catalogue | None,
        usd_rate: Decimal | None,
        discount: Decimal | None = None,
    ) -> None:
        """Without `usd_rate`, only the catalogue's ratios and context windows are of use."""
        self._table = table
        self._catalogue = catalogue
        self._usd_rate = usd_rate
        self._discount = discount
        is_fixed = catalogue is None or (table and is_free(table))
        self._fixed = self._discounted(complete(table, None)) if table and is_fixed else None
        self._own = lru_cache(_CACHED_NAMES)(lambda *key: self._discounted(self._work_out_own(*key)))
        self._listed = lru_cache(_CACHED_NAMES)(lambda *key: self._discounted(self._work_out_listed(*key)))

    def prices(self, model: str, when: float) -> PriceList | None:
        return self._fixed or self._own(_bounded(model), when // 60)

    def side_call_prices(self, model: str, when: float) -> PriceList | None:
        return self._listed(_bounded(model), when // 60)

    def context_window(self, model: str) -> int | None:
        return self._catalogue.context_window(model) if self._catalogue else None

    def _discounted(self, prices: PriceList | None) -> PriceList | None:
        return discounted(prices, self._discount) if prices and self._discount else prices

    def _work_out_own(self, model: str, minute: float) -> PriceList | None:
        if self._table is None:
            return self._work_out_listed(model, minute)
        listed = self._catalogue.prices(model, minute * 60, self._usd_rate or Decimal(1)) if self._catalogue else None
        if listed is None:
            return complete(self._table, None)
        return complete(self._table, listed.standard.base if self._usd_rate else without_fees(listed.standard.base))

    def _work_out_listed(self, model: str, minute: float) -> PriceList | None:
        if self._catalogue is None or self._usd_rate is None:
            return None
        return self._catalogue.prices(model, minute * 60, self._usd_rate)


def _bounded(model: str) -> str:
    """Cut to a length that the catalogue still refuses."""
    return model[: LONGEST_NAME + 1]


# An absent price keeps its ratio to this one.
_FOLLOWS = {
    "cache_read": "input",
    "cache_write": "input",
    "cache_write_1h": "input",
    "input_audio": "input",
    "cache_audio_read": "cache_read",
    "input_image": "input",
    "output_audio": "output",
    "output_image": "output",
}
_FEES = ("web_search", "file_search", "request")


def is_free(table: PriceSection) -> bool:
    return not (table.long_context or table.service_tiers) and all(
        getattr(table, item) == 0 for item in RatesSection.model_fields
    )


def complete(table: PriceSection, listed: Rates | None) -> PriceList:
    """`listed` is what the catalogue has for the same model."""
    standard = _tariff(table, _rates(table, listed))
    tiers = {}
    for name, tier in table.service_tiers.items():
        tariff = _tariff(tier, _rates(tier, standard.base))
        if not tier.long_context:
            steps = ((above, _scaled(tariff.base, standard.base, rates)) for above, rates in standard.long_context)
            tariff = Tariff(tariff.base, tuple(steps))
        tiers[name] = tariff
    return PriceList(standard, tiers)


def without_fees(rates: Rates) -> Rates:
    return replace(rates, web_search=None, file_search=None, request=0)


def _tariff(section: TariffSection, base: Rates) -> Tariff:
    steps = sorted(section.long_context, key=lambda step: step.above)
    return Tariff(base, tuple((step.above, _rates(step, base)) for step in steps))


def _rates(section: RatesSection, like: Rates | None) -> Rates:
    rates = {item: to_money(price) for item, price in section.given(*RatesSection.model_fields).items()}
    rates.setdefault("output", 0)
    for item, leader in _FOLLOWS.items():
        if item not in rates:
            rates[item] = _in_ratio(rates[leader], getattr(like, item, 0), getattr(like, leader, 0))
    fees = {fee: getattr(like, fee) for fee in _FEES} if like else {}
    return Rates(**(fees | rates))


def _scaled(rates: Rates, before: Rates, after: Rates) -> Rates:
    items = ("input", "output", *_FOLLOWS)
    return replace(rates, **{i: _in_ratio(getattr(rates, i), getattr(after, i), getattr(before, i)) for i in items})


def _in_ratio(price: Money, numerator: Money, denominator: Money) -> Money:
    return to_money(Fraction(price * numerator, denominator * UNIT)) if denominator else price
