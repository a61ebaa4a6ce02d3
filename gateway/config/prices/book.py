"""A target's prices, worked out once and then looked up."""

from decimal import Decimal
from functools import lru_cache

from gateway.config.prices.catalogue import LONGEST_NAME, Catalogue
from gateway.config.prices.table import complete, is_free, without_fees
from gateway.config.schema.prices import PriceSection
from gateway.rules.discount import discounted
from gateway.rules.prices import PriceList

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
