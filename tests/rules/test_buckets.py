from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.rules.rate_limits import TokenBucket

RATE, CAPACITY = 100, 500


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.floats(0, 10), st.integers(1, 2000)), max_size=30), st.floats(0, 0.25))
def test_the_wait_is_exact_and_keeps_every_stretch_under_the_rate(calls, lag):
    bucket, now, taken = TokenBucket(0, 0, RATE), 0, []
    for gap, cost in calls:
        now += gap
        bucket.refill(RATE, now)
        if (wait := bucket.wait_for(cost, CAPACITY, now)) > 0.001:
            bucket.refill(RATE, now + wait - 0.001)
            assert bucket.wait_for(cost, CAPACITY, now + wait - 0.001) > 0
        now += wait
        bucket.refill(RATE, now)
        assert bucket.wait_for(cost, CAPACITY, now) == 0
        bucket.take(cost, lag, now)
        for index, (start, _) in enumerate(taken):
            before = sum(amount for _, amount in taken[index:])
            assert before + min(cost, CAPACITY) <= CAPACITY + RATE * (now - start) + 0.001
        taken.append((now, cost))
