from collections.abc import Mapping
from datetime import datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context

from gateway.console import formatting as words
from gateway.console.assets import asset_url
from gateway.model.money import format_money, to_money


@pass_context
def _moment(context: Context, moment: datetime | float | str) -> str:
    return words.moment(moment, context["zone"], context["now"])


_pages = Environment(
    loader=PackageLoader("gateway.console"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_pages.globals |= {"asset": asset_url, "link": words.link}
_pages.filters |= {
    "money": words.money,
    "exact": format_money,
    "amount": to_money,
    "number": "{:,}".format,
    "share": words.share,
    "change": words.change,
    "duration": words.duration,
    "days": words.days,
    "moment": _moment,
    "visible": words.visible,
    "call_link": words.call_link,
}


def render(name: str, values: Mapping[str, Any]) -> bytes:
    return _pages.get_template(f"{name}.html").render(values).encode(errors="replace")
