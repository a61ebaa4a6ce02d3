from gateway.model.usage import SideCall, Usage


def test_side_calls_are_added_to_every_count_and_leave_the_original_alone():
    side = SideCall("advisor", Usage(input_tokens=50, cache_read_tokens=20, output_tokens=5, file_searches=1))
    usage = Usage(input_tokens=100, output_tokens=10, service_tier="flex", side_calls=(side, side))
    assert usage.with_side_calls_added() == Usage(
        input_tokens=200, cache_read_tokens=40, output_tokens=20, file_searches=2, service_tier="flex"
    )
    assert usage.input_tokens == 100
