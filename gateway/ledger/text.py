"""Callers' text, made safe for a spreadsheet or a terminal."""

import re
import unicodedata

# What a spreadsheet would not leave as it is: a formula, or something that it takes for a number, date or truth value.
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_FORMULA = r"[=+\-@＝＋－＠'#]"
_VALUE = rf"(?=.*\d)([\d\s.,:/%$€£¥₹()+\-e]|[ap]m|{_MONTH})++$|(true|false)\s*$"
_RUNNABLE = re.compile(r"\s*[=+\-@＝＋－＠]")
_NOT_TEXT = re.compile(rf"\s|{_FORMULA}|{_VALUE}", re.IGNORECASE)
# Where the list separator is a semicolon, a spreadsheet starts a new cell there, whatever the quotes say.
_FORMULA_IN_A_LATER_CELL = re.compile(r'(?<=[;\t\r\n])(?=[ "]*+[=+\-@＝＋－＠])')
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_JOINERS = "\u200c\u200d"  # invisible, but part of the spelling in Indic scripts and Persian


def spreadsheet_text(label: str | None) -> str:
    return _marked(label, _NOT_TEXT)


def without_formulas(label: str | None) -> str:
    """For a file that programs read, but that a person might open: text that looks like a number stays as it is."""
    return _marked(label, _RUNNABLE)


def _marked(label: str | None, risky: re.Pattern[str]) -> str:
    text = _CONTROLS.sub(lambda match: _escape(match[0]), label or "")
    text = _FORMULA_IN_A_LATER_CELL.sub("'", text)
    return f"'{text}" if risky.match(text) else text


def terminal_text(label: str | None) -> str:
    if label is None:
        return "(none)"
    return "".join(_escape(character) if _is_hidden(character) else character for character in label)


def _is_hidden(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp") and character not in _JOINERS


def _escape(character: str) -> str:
    return character.encode("unicode_escape").decode()
