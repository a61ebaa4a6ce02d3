"""From the prices that a policy states to a complete price list."""

from dataclasses import replace
from fractions import Fraction

from gateway.config.schema.prices import PriceSection, RatesSection, TariffSection
from gateway.model.money import UNIT, Money, to_money
from gateway.model.rates import Rates
from gateway.rules.prices import PriceList, Tariff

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
