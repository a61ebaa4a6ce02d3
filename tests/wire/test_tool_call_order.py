from gateway.model.answer import CallStart
from gateway.wire.translate.tool_calls import ToolCallSequencer


def test_a_later_call_does_not_overtake_one_that_is_held_back():
    sequencer = ToolCallSequencer()
    fragments = [(0, "a", "first", '{"x":'), (1, "b", "second", "{}"), (0, "", "", "1}"), (2, "c", "third", "{}")]
    events = [event for fragment in fragments for event in sequencer.add(*fragment)] + list(sequencer.flush())
    assert [event.name for event in events if isinstance(event, CallStart)] == ["first", "second", "third"]
