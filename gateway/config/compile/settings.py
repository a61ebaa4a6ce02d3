"""Reads and checks the top level, apart from the named sections."""

from collections.abc import Callable, Collection
from typing import TypeVar

from gateway.config.addresses import check_http_url, check_ledger_url
from gateway.config.redis_url import parse_address
from gateway.config.schema.top import ReportSection, SettingsSection
from gateway.config.schema.validation import validate
from gateway.config.source.document import Document
from gateway.config.source.tree import KeyPath
from gateway.model.secret import Secret

S = TypeVar("S", bound=ReportSection)


def read_settings(document: Document, section: type[S], names: Collection[str]) -> S:
    """Leaves out those with a fault, each of which is checked alone so that the others still apply."""
    values = {name: document.read((name,)) for name in names}
    return section.model_validate({n: v for n, v in values.items() if validate(document, (), section, {n: v})})


def check_settings(document: Document, settings: SettingsSection) -> None:
    currency_is_sound = not any(fault.key == "currency" for fault in document.faults)
    if currency_is_sound and settings.currency == "USD" and settings.usd_rate not in (None, 1):
        document.fault(("usd_rate",), "The policy's currency is USD. Remove this, or set `currency`.")
    check_url(document, ("state",), settings.state, parse_address)
    check_url(document, ("cache_store",), settings.cache_store, parse_address)
    check_url(document, ("ledger",), settings.ledger, check_ledger_url)
    check_url(document, ("webhook", "url"), settings.webhook.url if settings.webhook else None, check_http_url)
    check_url(
        document, ("tracing", "endpoint"), settings.tracing.endpoint if settings.tracing else None, check_http_url
    )
    if settings.state and not settings.ledger:
        message = (
            "`state` is shared and the ledger is not, so replicas on different machines would each keep a part of "
            "the books. Set `ledger: postgresql://…`, unless all workers use one data folder."
        )
        document.warn(("state",), message)
    if settings.webhook and not settings.webhook.secret:
        document.warn(("webhook",), "Its messages are not signed. Add `secret`, unless the receiver is Slack.")


def check_url(document: Document, path: KeyPath, url: Secret | None, check: Callable[[str], object]) -> None:
    try:
        if url:
            check(url.reveal())
    except ValueError as error:
        document.fault(path, str(error))
