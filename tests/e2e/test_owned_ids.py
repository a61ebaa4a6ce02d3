"""Tenants that share a provider's key cannot name each other's files, containers, items and the like."""

import json
import secrets
import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest

from gateway.pipeline.provider_state.affinity import MAX_NAMED_IDS
from gateway.wire.translate.signatures import SignatureCodec
from tests.support.gateway import error_of, wait_for
from tests.support.policies import KEY, OTHER_KEY, policy_for
from tests.support.provider import HANG, Says
from tests.support.replies import (
    HELLO,
    chat_body,
    chat_chunk,
    chat_events,
    message_body,
    message_events,
    response_body,
    response_events,
    says_error,
    says_json,
    typed,
)

NOT_FOUND = (404, "not_found")


def new_id(prefix):
    """The gateway that tests share remembers every id."""
    return prefix + secrets.token_hex(12)


def respond(gateway, key=KEY, path="/v1/responses", **fields):
    return gateway.post(path, {"model": "chat", "input": "Hello", **fields}, key)


def message(gateway, key=KEY, path="/v1/messages", **fields):
    return gateway.post(path, {"model": "chat", "max_tokens": 50, "messages": HELLO, **fields}, key)


def with_file(name):
    return {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": name}]}]}


def in_container(name):
    return {"tools": [{"type": "code_interpreter", "container": name}]}


def whole_item(name):
    return {"type": "message", "id": name, "role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]}


def says_items(*items):
    return says_json(response_body() | {"output": list(items)})


@contextmanager
def database_away(gateway):
    """Reads and writes of owners fail at once."""
    with closing(sqlite3.connect(gateway.data_dir / "ledger.sqlite3", timeout=30, isolation_level=None)) as database:
        database.execute("ALTER TABLE conversations RENAME TO away")
        try:
            yield
        finally:
            database.execute("ALTER TABLE away RENAME TO conversations")


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/responses/compact", "/v1/responses/input_tokens"])
def test_a_file_belongs_to_the_first_tenant_that_names_it(serve, provider, path):
    gateway, name = serve(policy_for(provider.url)), new_id("file-")
    assert respond(gateway, path=path, **with_file(name)).is_success
    escaped = json.dumps({"model": "chat", **with_file(name)}).replace("file", "\\u0066ile").encode()
    assert error_of(gateway.post(path, escaped, OTHER_KEY)) == NOT_FOUND
    assert len(provider.heard) == 1


def test_a_previous_response_switches_off_no_check(serve, provider):
    gateway, name = serve(policy_for(provider.url)), new_id("")
    assert respond(gateway, conversation=f"conv_{name}", **with_file(name)).is_success
    own = {"previous_response_id": respond(gateway, OTHER_KEY).json()["id"]}
    for fields in ({"conversation": f"conv_{name}"}, with_file(name)):
        assert error_of(respond(gateway, OTHER_KEY, **own, **fields)) == NOT_FOUND


def test_what_a_response_makes_is_its_tenants_after_a_crash(launch, provider):
    item, container, file = new_id("msg_"), new_id("cntr_"), new_id("cfile_")
    citation = {"type": "container_file_citation", "container_id": container, "file_id": file}
    provider.queue = [says_items(whole_item(item) | {"content": [{"type": "output_text", "annotations": [citation]}]})]
    gateway = launch(policy_for(provider.url))
    respond(gateway)
    gateway.kill()
    gateway.start()
    for fields in ({"input": [{"id": item}]}, {"input": [whole_item(item)]}, in_container(container), with_file(file)):
        assert [respond(gateway, key, **fields).status_code for key in (OTHER_KEY, KEY)] == [404, 200]


def test_a_stream_owns_what_it_has_made_on_every_replica_and_when_cancelled(launch_several, provider, redis_server):
    container, go_on = new_id("cntr_"), threading.Event()
    ran = typed("response.output_item.added", item={"type": "code_interpreter_call", "container_id": container})
    provider.queue = [Says(response_events("Hi", go_on, ran, HANG))]
    first, second = launch_several(2, policy_for(provider.url, state=redis_server.url))
    with first.stream("/v1/responses", input="Hello") as stream:
        go_on.set()
        lines = stream.iter_lines()
        next(line for line in lines if container in line)
        first.chat()  # Its round trips to Redis come after the note's.
        assert error_of(respond(second, OTHER_KEY, **in_container(container))) == NOT_FOUND
    record = first.record(stream)
    assert record["outcome"] == "cancelled" and f"container:{container}" in record["attempts"][0]["made_ids"]


@pytest.mark.parametrize("stream", [False, True])
def test_claudes_threads_containers_and_files_are_their_makers(serve, provider, stream):
    thread, container, file = new_id("msg_"), new_id("container_"), new_id("file_")
    wrote = {"type": "bash_code_execution_tool_result", "content": {"content": [{"file_id": file}]}}
    whole = message_body() | {"id": thread, "container": {"id": container}, "content": [wrote]}
    later = (
        typed("content_block_start", content_block=wrote),
        typed("message_delta", delta={"container": whole["container"]}),
    )
    events = [step.replace(b"msg_1", thread.encode()) for step in message_events("Hi", *later)]
    provider.queue = [Says(events) if stream else says_json(whole)]
    gateway = serve(policy_for(provider.url, kind="anthropic"))
    assert message(gateway, thread={"type": "create"}, stream=stream).is_success
    for fields in (
        {"thread": {"type": "continue", "previous_message_id": thread}},
        {"container": container},
        {"messages": [{"role": "user", "content": [{"type": "container_upload", "file_id": file}]}]},
    ):
        assert error_of(message(gateway, OTHER_KEY, "/v1/messages/count_tokens", **fields)) == NOT_FOUND
        assert [message(gateway, key, **fields).status_code for key in (OTHER_KEY, KEY)] == [404, 200]


@pytest.mark.parametrize("stream", [False, True])
def test_a_spoken_answer_is_its_makers(serve, provider, stream):
    gateway, audio = serve(policy_for(provider.url)), {"id": new_id("audio_")}
    whole = chat_body(choices=[{"message": {"audio": audio}, "finish_reason": "stop"}])
    provider.queue = [Says(chat_events("Hi", chat_chunk(audio=audio))) if stream else says_json(whole)]
    assert gateway.chat(stream=stream).is_success
    history = [*HELLO, {"role": "assistant", "audio": audio}, *HELLO]
    assert [gateway.chat(key, messages=history).status_code for key in (OTHER_KEY, KEY)] == [404, 200]


def test_the_policy_can_give_an_id_to_another_tenant_and_provider(serve, provider, backup):
    policy, name = policy_for(provider.url, backup.url), new_id("conv_")
    assert respond(serve(policy), conversation=name).is_success
    policy["providers"]["second"]["id_owners"] = {name: "two"}
    gateway = serve(policy)
    assert error_of(respond(gateway, conversation=name)) == NOT_FOUND
    assert respond(gateway, OTHER_KEY, conversation=name).headers["x-gateway-provider"] == "second"


def test_an_owner_that_is_no_tenant_draws_a_warning_and_keeps_the_id_closed(serve, provider):
    name = new_id("file-")
    gateway = serve(policy_for(provider.url, provider={"id_owners": {name: "tow", new_id("file-"): "one"}}))
    warnings = wait_for(lambda: [line for line in gateway.logged("policy warning") if "id_owners" in line["warning"]])
    assert all("Did you mean `two`?" in line["warning"] for line in warnings)
    assert error_of(respond(gateway, OTHER_KEY, **with_file(name))) == NOT_FOUND


def test_ids_that_clients_make_up_or_servers_repeat_lock_nobody_out(serve, provider):
    gateway, repeated = serve(policy_for(provider.url)), "cntr_" + secrets.token_hex(3)
    history = [whole_item("msg_1"), whole_item(new_id("msg_"))]
    provider.usually = says_items(whole_item("msg_1"), {"type": "code_interpreter_call", "container_id": repeated})
    assert [respond(gateway, key, input=history).status_code for key in (KEY, OTHER_KEY)] == [200, 200]
    assert [respond(gateway, key, **in_container(repeated)).status_code for key in (KEY, OTHER_KEY)] == [200, 200]


def test_a_signature_cannot_carry_a_bare_reference(serve, provider):
    gateway = serve(policy_for(provider.url, provider={"apis": ["responses"]}))
    wrapped = SignatureCodec("first", "responses").wrap([{"id": new_id("rs_"), "summary": []}])
    thought = {
        "role": "assistant",
        "content": [{"type": "thinking", "thinking": "", "signature": wrapped}, {"type": "text", "text": "a"}],
    }
    assert message(gateway, messages=[*HELLO, thought, *HELLO]).status_code == 400 and not provider.heard


def test_a_call_goes_where_its_file_was_accepted_and_not_where_it_was_first_tried(serve, provider, backup):
    policy, file = policy_for(provider.url, backup.url), with_file(new_id("file-"))
    policy["models"]["other"] = {"targets": policy["models"]["chat"]["targets"][1:]}
    gateway, provider.usually = serve(policy), says_error(400, "invalid_request_error", "No such file.")
    assert respond(gateway, **file).status_code == 400
    assert error_of(respond(gateway, OTHER_KEY, model="other", **file)) == NOT_FOUND
    assert respond(gateway, model="other", **file).is_success
    assert respond(gateway, **file).headers["x-gateway-provider"] == "second"
    backup.usually = says_error(503)
    assert respond(gateway, **file).status_code == 503 and len(provider.heard) == 1


def test_a_server_that_may_ignore_a_file_does_not_become_its_holder(serve, provider, backup):
    policy, file = policy_for(provider.url, backup.url), with_file(new_id("file-"))
    policy["providers"]["second"] |= {"kind": "compatible", "apis": ["responses"]}
    gateway, provider.queue = serve(policy), [says_error(503)]
    assert [respond(gateway, **file).headers["x-gateway-provider"] for _ in range(2)] == ["second", "first"]


def test_a_history_of_items_can_still_fall_back(serve, provider, backup):
    items = [{"type": "reasoning", "id": new_id("rs_"), "summary": []}, whole_item(new_id("msg_"))]
    gateway, provider.queue = serve(policy_for(provider.url, backup.url)), [says_items(*items), says_error(503)]
    respond(gateway)
    assert respond(gateway, input=items).headers["x-gateway-provider"] == "second"


def test_an_id_is_shared_at_the_provider_that_lists_it(serve, provider, backup):
    policy, listed, prefix = policy_for(provider.url, backup.url), new_id("file-"), new_id("gs://")
    policy["models"]["other"] = {"targets": policy["models"]["chat"]["targets"][:1]}
    policy["providers"]["second"]["shared_ids"] = [listed, f"{prefix}/*"]
    gateway = serve(policy)
    for file in (with_file(listed), with_file(f"{prefix}/a.pdf")):
        assert respond(gateway, model="other", **file).is_success
        assert error_of(respond(gateway, OTHER_KEY, model="other", **file)) == NOT_FOUND
        assert [respond(gateway, it, **file).headers["x-gateway-provider"] for it in (KEY, OTHER_KEY)] == ["second"] * 2


def test_a_fallback_that_shares_every_id_draws_no_calls_to_itself(serve, provider, backup):
    policy = policy_for(provider.url, backup.url)
    policy["providers"]["second"]["shared_ids"] = "*"
    gateway, file = serve(policy), with_file(new_id("file-"))
    for fields in (file, {"input": [whole_item(new_id("msg_"))]}):
        assert respond(gateway, **fields).headers["x-gateway-provider"] == "first"
    assert error_of(respond(gateway, OTHER_KEY, **file)) == NOT_FOUND


def test_a_provider_that_shares_every_id_leaves_a_history_its_fallbacks(serve, provider, backup):
    gateway, file = (
        serve(policy_for(provider.url, backup.url, provider={"shared_ids": "*"})),
        with_file(new_id("file-")),
    )
    assert [respond(gateway, key, **file).status_code for key in (KEY, OTHER_KEY)] == [200, 200]
    provider.usually = says_error(503)
    assert respond(gateway, input=[whole_item(new_id("msg_"))]).headers["x-gateway-provider"] == "second"
    assert respond(gateway, OTHER_KEY, **file).status_code == 503


def test_an_id_behind_a_repeated_name_is_not_sent(serve, provider):
    gateway, name = serve(policy_for(provider.url)), new_id("file-")
    assert respond(gateway, **with_file(name)).is_success
    raw = json.dumps({"model": "chat", **with_file(name)}).replace("}]}]", '}], "content": "Hello"}]')
    assert gateway.post("/v1/responses", raw.encode(), OTHER_KEY).is_success
    assert name.encode() not in provider.heard[-1].raw


def test_a_long_list_of_new_ids_is_owned_without_filling_redis(launch, provider, redis_server):
    gateway, names = launch(policy_for(provider.url, state=redis_server.url)), [new_id("vs_") for _ in range(1000)]
    assert respond(gateway, tools=[{"type": "file_search", "vector_store_ids": names}]).is_success
    assert redis_server.client.dbsize() < 100
    last = [{"type": "file_search", "vector_store_ids": names[-1:]}]
    assert [respond(gateway, key, tools=last).status_code for key in (OTHER_KEY, KEY)] == [404, 200]


def test_a_cached_answer_is_not_served_for_an_id_that_is_no_longer_shared(serve, provider):
    name = new_id("file-")
    request = {"temperature": 0, **with_file(name)}
    gateway = serve(policy_for(provider.url, provider={"shared_ids": name}, model={"cache": {}}))
    assert [respond(gateway, OTHER_KEY, **request).headers["x-gateway-cache"] for _ in range(2)] == ["miss", "hit"]
    assert respond(serve(policy_for(provider.url, model={"cache": {}})), **request).is_success
    assert error_of(respond(gateway, OTHER_KEY, **request)) == NOT_FOUND


def test_known_ids_outlast_an_outage_and_unknown_ones_are_refused(launch, provider, redis_server):
    gateway = launch(policy_for(provider.url, state=redis_server.url))
    gateway.wait_as_usual_for_redis()
    file, history = with_file(new_id("file-")), [whole_item(new_id("msg_")) for _ in range(600)]
    assert respond(gateway, **file).is_success and respond(gateway, input=history).is_success
    redis_server.kill()
    with database_away(gateway):
        history.append(whole_item(new_id("msg_")))
        provider.queue = [says_items(history[-1])]
        assert respond(gateway, store=False, **file).is_success and respond(gateway, input=history).is_success
        heard = len(provider.heard)
        assert error_of(respond(gateway, **with_file(new_id("file-")))) == (503, "ledger_unavailable")
        assert error_of(respond(gateway, OTHER_KEY, **file)) == (503, "ledger_unavailable")
        assert len(provider.heard) == heard
    wait_for(lambda: respond(gateway, OTHER_KEY, **file).status_code == 404)


def test_too_many_ids_are_refused(serve, provider):
    tool = {"type": "file_search", "vector_store_ids": [f"vs_{number}" for number in range(MAX_NAMED_IDS + 1)]}
    response = respond(serve(policy_for(provider.url)), tools=[tool])
    assert response.status_code == 400 and "more than 5,000 ids" in response.text
