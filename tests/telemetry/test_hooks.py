from gateway.config.policy import Policy
from gateway.model.record import Record
from gateway.telemetry.hooks import CompletedCall, run_completion_hooks


class Remembering(list):
    on_call_completed = list.append


class Failing:
    def on_call_completed(self, call):
        raise ValueError


def test_a_hook_that_fails_is_logged_and_the_others_still_run(caplog):
    before, after = Remembering(), Remembering()
    call = CompletedCall(Record("req_1", 0, "acme", "chat", "ok", "USD"), b"{}", Policy({}, {}, (), {}, {}))
    run_completion_hooks([before, Failing(), after], call)
    assert before == after == [call]
    assert [line.fields for line in caplog.records] == [{"hook": "Failing", "request_id": "req_1"}]
