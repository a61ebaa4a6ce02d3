"""The few shapes of query that the panels use."""


def where(*variables: str, also: str = "") -> str:
    """A selector that follows the dashboard's variables."""
    return "{" + ", ".join(filter(None, [*(f'{name}=~"${name}"' for name in variables), also])) + "}"


def summed(expression: str, by: str = "") -> str:
    return f"sum by ({by}) ({expression})" if by else f"sum({expression})"


def rate(series: str, by: str = "") -> str:
    return summed(f"rate({series}[$__rate_interval])", by)


def growth(series: str, by: str = "", window: str = "$__range") -> str:
    """By how much counters grew, exactly.

    `increase` extrapolates, and misses whatever a series counted before its first scrape. The `run` label makes every
    restart a new series, so none ever falls: its growth is its last value less the one before the window, if any.
    """
    last = f"max_over_time({series}[{window}])"
    return summed(f"({last} - last_over_time({series}[1h] offset {window})) or {last}", by)


def share(part: str, whole: str) -> str:
    """Zero, rather than no data, while the part has no series."""
    return f"({part} or 0 * {whole}) / ({whole} > 0)"


def percentile(rank: int, histogram: str, selector: str, by: str = "", *, whole_range: bool = False) -> str:
    buckets = (growth if whole_range else rate)(f"{histogram}_bucket{selector}", f"le, {by}" if by else "le")
    return f"histogram_quantile({rank / 100}, {buckets})"
