"""A figure is never compared in another scale, currency or time zone than the file means without a word."""

from zoneinfo import ZoneInfo

import pytest

from gateway.ledger.reconcile.exports.table import ExportError
from tests.ledger.reconcile.samples import PLAIN, read, sums, workbook_of


@pytest.mark.parametrize(
    "title",
    [
        "Token-Kosten in Tausend",
        "Token fees (in thousands)",
        "Token bill in thousands of dollars",
        "Token usage in thousands of euros",
        "Token expenses ('000)",
        "Usage in millions of tokens with fees in thousands",
        "Tokens in millions - dollars in thousands",
        "Amounts in,thousands",
        "Amounts in:,thousands",
        "Coût des tokens en milliers",
        "Importes en miles",
    ],
)
def test_a_scale_that_may_be_the_costs_is_refused(tmp_path, title):
    with pytest.raises(ExportError, match="Row 1 says"):
        read(tmp_path, f"{title}\n{PLAIN}")


@pytest.mark.parametrize(
    "title",
    [
        "Token counts are in millions",
        "Costs in USD (tokens in millions)",
        "March,Input and output tokens ('000)",
        "OpenAI usage for March in thousands of tokens",
        "Account (000-4711)",
    ],
)
def test_a_title_that_leaves_the_costs_whole_changes_nothing(tmp_path, title):
    assert sums(read(tmp_path, f"{title}\n{PLAIN}")) == sums(read(tmp_path, PLAIN))


@pytest.mark.parametrize("other", ["lei", "CHF", "₹", "$"])
def test_a_local_sign_is_not_taken_for_the_currency_of_other_rows(tmp_path, other):
    book = workbook_of(PLAIN)
    book.active["C2"].number_format = "#,##0.00 [$Ft-40E]"
    book.active["C3"].number_format = f"#,##0.00 [${other}]"
    with pytest.raises(ExportError, match=r"mixes currencies: .*Ft"):
        read(tmp_path, book)


@pytest.mark.parametrize(
    ("unix_time", "day"),
    [("1773273600", "12"), ("1773360000", "13"), ("1773270000", "12"), ("1.77E+09", "12")],
    ids=["exact", "exact with zeros", "rounded", "spoilt"],
)
def test_a_note_tells_that_openais_days_are_not_the_ledgers_whichever_column_is_read(tmp_path, unix_time, day):
    text = f"start_time,start_time_iso,amount_value\n{unix_time},2026-03-{day}T00:00:00,5\n"
    export = read(tmp_path, text, timezone=ZoneInfo("Europe/Berlin"))
    assert str(export.first) == f"2026-03-{day}"
    assert sum("UTC, but the ledger's are cut in Europe/Berlin" in note for note in export.notes) == 1
