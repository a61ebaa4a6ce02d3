import os
import signal

from tests.console.visitor import Visitor, text_of
from tests.support.gateway import wait_for
from tests.support.policies import ADMIN_KEY, KEY, OTHER_KEY, policy_for

FAILED = "policy reload failed; the last good policy stays"
NEW_KEY, VIEWER_KEY = "gw-rotated-0123456789abcdef", "gw-viewer-0123456789abcdef"


def test_a_refused_reload_revokes_shows_in_the_console_and_is_posted_once(
    launch_several, provider, backup, redis_server
):
    good = policy_for(provider.url, state=redis_server.url, webhook={"url": backup.url})
    good["operators"]["finance"] = {"key": VIEWER_KEY, "role": "viewer"}
    bad = policy_for(provider.url, tenant={"keys": [NEW_KEY]}, state=redis_server.url, heartbeat="<b>soon</b>")
    bad["tenants"]["<b>two</b>"] = {"keyz": []}
    replicas = launch_several(2, good)

    def write_everywhere(policy, event, count):
        for replica in replicas:
            replica.write(policy)
        wait_for(lambda: all(len(replica.logged(event)) == count for replica in replicas))

    with Visitor(replicas[0].url) as admin, Visitor(replicas[0].url) as viewer:
        admin.signed_in(ADMIN_KEY), viewer.signed_in(VIEWER_KEY)
        write_everywhere(bad, FAILED, 1)
        for replica in replicas:
            assert [replica.chat(key).status_code for key in (KEY, NEW_KEY, OTHER_KEY)] == [401, 401, 200]
        assert not viewer.is_signed_in and "refused" not in viewer.get("sign-in").text
        for page in ("prompts", "providers", "requests", "nowhere"):
            markup = admin.get(page).text
            assert "<b>two" not in markup and "0123456789abcdef" not in markup
            assert "Did you mean `keys`?" in text_of(markup) and "A key of tenant `one` is revoked." in text_of(markup)
        write_everywhere(good, "policy reloaded", 1)
        assert "was refused" not in admin.read("requests") and replicas[0].chat().is_success

    (posted,) = (heard.json for heard in wait_for(lambda: backup.heard))
    assert (posted["type"], len(posted["data"]["faults"])) == ("policy.refused", 2)
    assert "A key of operator `finance` is revoked." in posted["text"] and "0123456789abcdef" not in str(posted)
    wait_for(lambda: not redis_server.client.keys("*refused-reload*"))
    write_everywhere(bad, FAILED, 2)
    wait_for(lambda: len(backup.heard) == 2)


def test_a_worker_is_not_replaced_by_one_that_would_accept_a_refused_edit(launch, provider, redis_server):
    def policy(text, key):
        prompts = {"faq": {"versions": {"1.0.0": {"system": text}}}}
        return policy_for(provider.url, model={"prompt": "faq"}, tenant={"keys": [key]}, prompts=prompts) | shared

    shared = {"state": redis_server.url}
    gateway = launch(policy("Be brief.", KEY), "--workers", "2")

    def statuses(key):
        return {gateway.chat(key, {"connection": "close"}).status_code for _ in range(10)}

    wait_for(lambda: len(gateway.logged("listening")) == 2)
    wait_for(lambda: statuses(KEY) == {200} and len({call["replica"] for call in gateway.logged("call")}) == 2)
    gateway.write(policy("Be kind.", NEW_KEY))
    wait_for(lambda: len(gateway.logged(FAILED)) == 2)
    os.kill(gateway.logged("listening")[0]["pid"], signal.SIGKILL)
    (ended,) = wait_for(lambda: gateway.logged("a worker ended and will be replaced"))
    assert ended["waits_for_a_good_policy"] and statuses(KEY) == statuses(NEW_KEY) == {401}
    gateway.write(policy("Be brief.", NEW_KEY))
    wait_for(lambda: len(gateway.logged("listening")) == 3)
    assert (statuses(KEY), statuses(NEW_KEY)) == ({401}, {200})
