from gateway.state.limits.memory import ExpiringTable


def test_a_full_table_drops_what_was_written_longest_ago():
    table = ExpiringTable(3)
    for key in "abcad":
        table.put(key, key, 10, 0)
    assert [table.get(key, 0) for key in "abcd"] == ["a", None, "c", "d"]


def test_expired_entries_go_as_new_ones_come():
    table = ExpiringTable(1000)
    for second in range(500):
        table.put(str(second), second, second + 5, second)
    assert (len(table), table.get("499", 503), table.get("499", 504)) == (5, 499, None)
