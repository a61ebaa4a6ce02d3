import re

from gateway.pipeline.call import new_request_id


def test_ids_differ_within_a_millisecond_and_sort_by_time():
    ids = [new_request_id(1_800_000_000.0) for _ in range(1000)]
    assert len(set(ids)) == 1000 and all(re.fullmatch("req_[0-9a-f]{32}", each) for each in ids)
    assert max(ids) < new_request_id(1_800_000_000.002)
