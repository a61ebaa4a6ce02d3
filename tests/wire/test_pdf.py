import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.wire.scan.pdf import count_pdf
from tests.support.pdfs import in_object_stream, page_tree, pdf, pdf_of, stream

LIMIT = 2**20


def doubling_tree(levels):
    nodes = {
        number: b"<< /Count 1 /Kids [%d 0 R %d 0 R] >>" % (number + 1, number + 1) for number in range(2, 2 + levels)
    }
    return {1: b"<< /Pages 2 0 R >>", **nodes, 2 + levels: b"<< /Type /Page >>"}


@pytest.mark.parametrize(
    ("objects", "pages"),
    [
        pytest.param(page_tree(3), 3, id="plain"),
        pytest.param(in_object_stream(page_tree(300)), 300, id="compressed"),
        pytest.param(page_tree(300, count=1), 300, id="count too low"),
        pytest.param(page_tree(3, count=300), 300, id="count too high"),
        pytest.param(page_tree(300, count=1, page=b"<< >>"), 300, id="pages without a type"),
        pytest.param(page_tree(300) | {2: b"<< /Kids [10 0 R] >>"}, 300, id="pages outside the tree"),
        pytest.param(page_tree(1) | {2: b"<< /K#69ds [10 0 R 10 0 R] >>"}, 2, id="escaped name"),
        pytest.param(doubling_tree(30), 2**30, id="one page many times"),
        pytest.param(page_tree(3) | {5: b"<< /Type /Outlines /Count 90 /Kids [10 0 R] >>"}, 3, id="bookmarks"),
    ],
)
def test_pages_are_counted_whatever_the_file_claims(objects, pages):
    assert count_pdf(pdf_of(objects), LIMIT).pages == pages


def test_an_edited_file_counts_each_page_once():
    assert count_pdf(pdf_of(page_tree(3)) + pdf_of(page_tree(4)), LIMIT).pages == 4


@pytest.mark.parametrize("filters", [b"", b"/FlateDecode", b"/ASCII85Decode /FlateDecode"])
def test_the_text_is_counted_and_the_drawing_is_not(filters):
    content = b"0 0 m 9 9 l S " * 500 + rb"BT (a (nested) one) Tj [(ab) -20 <00410042>] TJ ET"
    picture = stream(b"BT (" + bytes(10 * LIMIT), b"/Subtype /Image")
    data = pdf_of(page_tree(1) | {3: stream(content, filters=filters), 5: picture})
    assert count_pdf(data, LIMIT).text_bytes == len("a (nested) one") + 2 + 4


@pytest.mark.parametrize("step", range(12, 40))
def test_a_long_stream_is_searched_in_steps_that_lose_no_text(monkeypatch, step):
    monkeypatch.setattr("gateway.wire.scan.pdf._STEP", step)
    content = b"0 0 m S " * 9 + b"BT " + rb"(a (b) \)c) Tj <00410042> Tj " * 50
    assert count_pdf(pdf_of(page_tree(1) | {3: stream(content)}), LIMIT).text_bytes == 50 * (9 + 4)
    assert count_pdf(pdf(1, b"word " * 100), LIMIT).text_bytes >= 500


def test_deeply_nested_parentheses_hide_no_text():
    assert count_pdf(pdf(1, b"(((a)))" + b"word " * 1000), LIMIT).text_bytes > 5000


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(pdf_of(page_tree(1), b"/Encrypt 9 0 R"), id="encrypted"),
        pytest.param(pdf_of(page_tree(1) | {2: b"<< /Kids [2 0 R] >>"}), id="loop"),
        pytest.param(pdf_of(page_tree(1) | {2: b"<< /Kids [99 0 R] >>"}), id="missing page"),
        pytest.param(pdf_of(page_tree(1) | {2: b"<< /Kids 7 0 R >>"}), id="list elsewhere"),
        pytest.param(pdf_of(page_tree(1) | {3: stream(b"?", filters=b"/LZWDecode")}), id="unknown filter"),
        pytest.param(pdf(3)[:-90], id="cut short"),
        pytest.param(b"%PDF-1.7 and nothing else", id="no pages"),
    ],
)
def test_a_file_that_could_be_undercounted_is_not_counted(data):
    assert count_pdf(data, LIMIT) is None


def test_a_decompression_bomb_is_not_unpacked():
    data = pdf_of(page_tree(1) | {3: stream(bytes(40 * LIMIT))})
    tracemalloc.start()
    try:
        assert count_pdf(data, LIMIT) is None
        assert tracemalloc.get_traced_memory()[1] < 4 * LIMIT
    finally:
        tracemalloc.stop()


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from([pdf(3), pdf_of(page_tree(3))]), st.integers(0, 400), st.integers(0, 9), st.binary(max_size=9))
def test_a_damaged_file_is_counted_or_not_but_never_raises(data, start, length, patch):
    contents = count_pdf(data[:start] + patch + data[start + length :], LIMIT)
    assert contents is None or contents.pages >= 1
