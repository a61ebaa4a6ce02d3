"""Works out which currency a file is in, from the signs and codes in it."""

import re
from collections.abc import Iterable
from functools import lru_cache

from gateway.ledger.reconcile.exports.table import ExportError

_CODES = (
    "AED ARS AUD BDT BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR ISK JPY KES KRW LKR MXN MYR NGN "
    "NOK NZD PHP PKR PLN RON RUB SAR SEK SGD THB TRY TWD UAH USD VND ZAR"
)
# The currencies that each sign can mean.
_SIGNS = {code: code for code in _CODES.split()} | {
    "US$": "USD",
    "$US": "USD",
    "CA$": "CAD",
    "C$": "CAD",
    "AU$": "AUD",
    "A$": "AUD",
    "NZ$": "NZD",
    "HK$": "HKD",
    "S$": "SGD",
    "R$": "BRL",
    "$": "USD ARS AUD CAD CLP COP HKD MXN NZD SGD TWD",
    "€": "EUR",
    "£": "GBP",
    "₹": "INR",
    "RS.": "INR LKR PKR",
    "RS": "INR LKR PKR",
    "¥": "JPY CNY",
    "₩": "KRW",
    "₪": "ILS",
    "₫": "VND",
    "₺": "TRY",
    "₽": "RUB",
    "ZŁ": "PLN",
    "KČ": "CZK",
    "KR.": "SEK DKK NOK ISK",
    "KR": "SEK DKK NOK ISK",
}
# Matches any sign or code, the longest first, unless its letters are part of a longer word.
SIGN = re.compile(
    "|".join(
        ("(?<![^\\W\\d_])" if sign[0].isalpha() else "") + re.escape(sign) + ("(?![^\\W\\d_])" * sign[-1].isalpha())
        for sign in sorted(_SIGNS, key=len, reverse=True)
    ),
    re.IGNORECASE,
)
_CODE = re.compile(r"[A-Z]{3}")
_WITH_ONE_SIGN = ("USD", "EUR", "GBP")  # Their signs are known, so an unknown sign never means one of these.
_IN_BRACKETS = re.compile(r"\[\$([^\]-]*)[^\]]*\]")
_IN_A_TITLE = re.compile(rf"(?:\bin|currency|währung|devise|moneda|\()[\s:=]*({SIGN.pattern})", re.IGNORECASE)


def currency_in(text: str) -> str | None:
    """Return the first currency sign or code in the text, in upper case."""
    return match[0].upper() if (match := SIGN.search(text)) else None


def currency_in_title(text: str) -> str | None:
    """Return the sign or code in a title such as `Costs in EUR`."""
    return match[1].upper() if (match := _IN_A_TITLE.search(text)) else None


@lru_cache(maxsize=256)
def currency_in_number_format(number_format: str) -> str | None:
    """Return the sign or code in a spreadsheet's number format, such as `#,##0.00 [$€-407]`."""
    # In [$€-407] the dollar is only syntax, and [$-407] names a language and no currency.
    if (named := _IN_BRACKETS.search(number_format)) and (sign := named[1].strip()):
        return currency_in(sign) or sign  # An unknown sign must not pass for the ledger's currency.
    return currency_in(_IN_BRACKETS.sub(" ", number_format).replace("\\", ""))


def refuse_unknown_sign_among_others(signs: set[str]) -> None:
    """Raise ExportError if some amounts carry an unknown sign, such as Ft, and others carry a different one.

    A code in a heading can explain an unknown sign, but the currency of another row cannot.
    """
    if len(signs) > 1 and any(map(_is_unknown_sign, signs)):
        raise _mixture(signs)


def resolve_currency(signs: Iterable[str], option: str | None, ledger: str) -> str:
    """Return the file's currency code, given every sign found in it, `--currency` and the ledger's currency.

    Raise ExportError if they contradict each other or leave a doubt.
    """
    found = sorted(set(signs))
    meanings = [_meanings_of(sign, {*found, option or ""}) for sign in found]
    if not meanings:
        if option or ledger == "USD":
            return option or ledger
        raise ExportError(
            f"It names no currency. The ledger is in {ledger}, but providers mostly bill in USD. "
            f"Say which it is with --currency USD or --currency {ledger}."
        )
    if unknown := [sign for sign, meaning in zip(found, meanings, strict=True) if not meaning]:
        other = f"which is not {option}" if option else "a sign that is not known here"
        raise ExportError(
            f"Its amounts are marked {unknown[0]}, {other}. Say which currency it is with --currency CODE."
        )
    possible = set.intersection(*meanings)
    if not possible:
        raise _mixture(found)
    if option:
        if option not in possible:
            raise ExportError(f"Its amounts are marked {found[0]}, which is not {option}. Leave out --currency.")
        return option
    likely = possible & {"USD", ledger} or possible
    if len(likely) > 1:
        options = " or ".join(f"--currency {code}" for code in sorted(likely))
        raise ExportError(f"The sign {found[0]} stands for several currencies. Say which with {options}.")
    return likely.pop()


def _meanings_of(sign: str, named: set[str]) -> set[str]:
    """Return the currencies that a sign can mean. `named` has the file's signs and `--currency`."""
    if not _is_unknown_sign(sign):
        return set(_SIGNS.get(sign, sign).split())
    # An unknown sign, such as Ft, stands for whichever currency the file or --currency names.
    return {code for code in named if _CODE.fullmatch(code) and code not in _WITH_ONE_SIGN}


def _is_unknown_sign(sign: str) -> bool:
    return sign not in _SIGNS and not _CODE.fullmatch(sign)


def _mixture(signs: Iterable[str]) -> ExportError:
    return ExportError(
        f"It mixes currencies: {', '.join(sorted(signs))}. Save the rows of each in a file of their own."
    )
