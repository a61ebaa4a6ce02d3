import csv
import io
import json
from datetime import date
from zoneinfo import ZoneInfo

import pytest

from gateway.ledger.formats import as_csv, as_json, as_table
from gateway.ledger.period import Period
from gateway.ledger.report import Group, Report, Totals

MARCH = Period(date(2026, 3, 1), date(2026, 3, 31), ZoneInfo("UTC"))


def by_user(user):
    return Report(MARCH, "USD", ["user"], [Group((user,), Totals(1, 7, 3, 1425))])


def user_cell(user):
    [row] = csv.DictReader(io.StringIO(as_csv(by_user(user)).removeprefix("\ufeff"), newline=""))
    return row["user"]


@pytest.mark.parametrize(
    "user",
    ["=SUM(1,2)", "+1", "-x", "@a", " =1", "＝1", "'a", "#N/A", "007", "1e5", "1.10", "3/4", "Mar-1", "5%", "TRUE"],
)
def test_csv_marks_as_text_what_a_spreadsheet_would_run_or_convert(user):
    assert user_cell(user) == f"'{user}"


@pytest.mark.parametrize("user", ["ana@example.com", "gpt-4o", "u-17", "may", 'a,"b"\r\nc', "प्रिया", "a;b", "3f2a-9c"])
def test_csv_leaves_ordinary_text_alone(user):
    assert user_cell(user) == user


def test_csv_holds_no_formula_where_cells_are_split_at_semicolons():
    assert user_cell('a;=1+1;"@x\n-2') == "a;'=1+1;'\"@x\n'-2"


def test_csv_has_a_byte_order_mark_one_header_and_plain_days_and_amounts():
    report = Report(MARCH, "USD", ["day", "user"], [Group(("2026-03-10", None), Totals(1, 7, 3, 1425))])
    assert as_csv(report) == (
        "\ufeffday,user,requests,input_tokens,output_tokens,cost,estimated_cost,saved\r\n"
        "2026-03-10,,1,7,3,0.000001425,0,0\r\n"
    )


@pytest.mark.parametrize("render", [as_table, as_csv, as_json])
def test_no_format_sends_control_codes_to_a_terminal(render):
    assert not set(render(by_user("\x1b]0;x\x07\x9b2J\x00\x08"))) & set("\x1b\x07\x9b\x00\x08")


def test_json_gives_labels_back_unchanged():
    user = "=1\x1b\u202e名"
    assert json.loads(as_json(by_user(user)))[0]["user"] == user


def test_the_table_shows_markup_and_hidden_characters_as_text():
    assert "[bold]:x:[/]\\n\\u202e\\x1b[2J  " in as_table(by_user("[bold]:x:[/]\n\u202e\x1b[2J"))


def test_the_table_lines_up_exact_amounts_and_totals_them():
    groups = [
        Group(("名前",), Totals(1200, 7, 3, 1234_500_000_000)),
        Group((None,), Totals(1, 0, 0, 125_000_000, 0, 0)),
    ]
    assert as_table(Report(MARCH, "INR", ["user"], groups)).splitlines() == [
        "Spend in INR from 2026-03-01 to 2026-03-31 (UTC)",
        "",
        "user    requests  input_tokens  output_tokens       cost  estimated_cost  saved",
        "------  --------  ------------  -------------  ---------  --------------  -----",
        "名前       1,200             7              3  1,234.500           0.000  0.000",
        "(none)         1             0              0      0.125           0.000  0.000",
        "------  --------  ------------  -------------  ---------  --------------  -----",
        "total      1,201             7              3  1,234.625           0.000  0.000",
    ]
