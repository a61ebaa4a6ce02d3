from dataclasses import astuple
from decimal import Decimal
from fractions import Fraction

from gateway.model.rates import Rates
from gateway.rules.prices import PriceList, Tariff


def discounted(prices: PriceList, percent: Decimal) -> PriceList:
    """The rates themselves change, so that a record's lines still add up to its cost."""
    share = 1 - Fraction(percent) / 100

    def rates(full: Rates) -> Rates:
        return Rates(*(rate and round(rate * share) for rate in astuple(full)))

    def tariff(full: Tariff) -> Tariff:
        return Tariff(rates(full.base), tuple((above, rates(step)) for above, step in full.long_context))

    return PriceList(tariff(prices.standard), {name: tariff(tier) for name, tier in prices.service_tiers.items()})
