import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.wire.filters.pieces import filter_blocks
from gateway.wire.filters.stops import StopFilter

seeded = settings(derandomize=True, deadline=None, max_examples=300)
sequences = st.lists(st.text("ab🌱", min_size=1, max_size=4), min_size=1, max_size=3)
pieces = st.lists(st.text("ab🌱c", max_size=4), max_size=8)


def naive(text, stops):
    for start in range(len(text)):
        if found := [stop for stop in stops if text.startswith(stop, start)]:
            return text[:start], min(found, key=len)
    return text, None


@seeded
@given(pieces, sequences)
def test_the_filter_agrees_with_a_search_of_the_whole_text(pieces, stops):
    stop_filter = StopFilter(stops)
    out = "".join(map(stop_filter.feed, pieces)) + stop_filter.feed("", last=True)
    assert (out, stop_filter.matched) == naive("".join(pieces), stops)


@seeded
@given(pieces, sequences)
def test_exactly_what_could_still_begin_a_match_is_held_back(pieces, stops):
    stop_filter, text, out = StopFilter(stops), "", ""
    endings = ["", *(stop[cut:] for stop in stops for cut in range(len(stop)))]
    for piece in pieces:
        text += piece
        out += stop_filter.feed(piece)
        futures = {naive(text + ending, stops)[0] for ending in endings}
        assert out == min(futures, key=len)
        assert (stop_filter.matched is not None) == (naive(text, stops)[1] is not None and len(futures) == 1)


@seeded
@given(pieces, sequences)
def test_pieces_are_cut_as_one_text(pieces, stops):
    blocks, stop_filter = [{"text": piece} for piece in pieces], StopFilter(stops)
    kept = [block["text"] for block in blocks[: filter_blocks(blocks, stop_filter)]]
    assert kept[:-1] == pieces[: len(kept)][:-1]
    assert ("".join(kept), stop_filter.matched) == naive("".join(pieces), stops)


@pytest.mark.parametrize(("last", "released", "matched"), [("d", "", "abcd"), ("x", "a", "bc")])
def test_a_match_waits_for_one_that_began_earlier(last, released, matched):
    stop_filter = StopFilter(["bc", "abcd"])
    assert [stop_filter.feed("-abc"), stop_filter.feed(last), stop_filter.matched] == ["-", released, matched]
