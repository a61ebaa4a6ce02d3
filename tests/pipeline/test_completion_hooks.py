from types import SimpleNamespace

from tests.pipeline.rig import FIRST
from tests.support.policies import policy_for
from tests.support.replies import chat_body, says_json


def fail(call):
    raise ValueError


async def test_each_call_reaches_every_hook_once_and_a_hook_that_fails_does_not_fail_it(rig):
    it, completed = rig(policy_for(FIRST)), []
    it.script("first", says_json(chat_body()))
    it.runtime.completion_hooks += [SimpleNamespace(on_call_completed=hook) for hook in (fail, completed.append)]
    answered, refused = await it.call(), await it.call(model="missing")
    assert (answered.status, refused.status) == (200, 404) and "x-gateway-cost" in answered.reply_headers
    assert [call.record.outcome for call in completed] == ["ok", "refused"]
