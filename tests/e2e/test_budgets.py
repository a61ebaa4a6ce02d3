import json
from concurrent.futures import ThreadPoolExecutor

from tests.support.gateway import error_of, wait_for
from tests.support.policies import ADMIN_KEY, KEY, policy_for, zone_at_noon
from tests.support.postgres import running_postgres
from tests.support.provider import HANG, Says
from tests.support.replies import HELLO, chat_body, chat_events, chat_usage, says_json

LONG_ANSWER = says_json(chat_body(usage=chat_usage(10, 1000)), before=0.2)  # costs 0.01002


def budgets(gateway, **query):
    return gateway.get("/gateway/budget", params=query).json()["budgets"]


def test_a_new_budget_and_a_restart_start_from_the_ledger(launch, provider):
    provider.queue = [LONG_ANSWER, Says(chat_events("first", HANG))]
    zone = zone_at_noon()
    gateway = launch(policy_for(provider.url, timezone=zone))
    gateway.chat(user="u1")
    capped = [{"limit": 1, "per": "month"}, {"limit": "0.015", "per": "month", "each": "user"}]
    gateway.reload(policy_for(provider.url, tenant={"budgets": capped}, timezone=zone))
    assert error_of(gateway.chat(user="u1", max_tokens=1000)) == (402, "budget_exceeded")
    in_flight = gateway.openai.chat.completions.create(model="chat", messages=HELLO, stream=True, max_tokens=1000)
    assert budgets(gateway)[0]["held"].startswith("0.010")
    gateway.kill()
    gateway.start()
    assert gateway.record(in_flight.response)["cost"] == "0.000012"
    shown = [(budget["value"], budget["spent"], budget["held"]) for budget in budgets(gateway, user="u1")]
    assert shown == [(None, "0.010032", "0"), ("u1", "0.01002", "0")]


def test_replicas_share_a_cap_an_alert_and_the_books_through_an_emptied_redis(
    launch_several, provider, backup, redis_server
):
    provider.usually, backup.usually = LONG_ANSWER, says_json({})
    with running_postgres() as postgres:
        policy = policy_for(
            provider.url,
            tenant={"budgets": {"limit": "0.035", "per": "month"}},
            timezone=zone_at_noon(),
            state=redis_server.url,
            ledger=postgres.new_database(),
            webhook={"url": f"{backup.url}/hook", "secret": "a-webhook-secret"},
        )
        replicas = launch_several(2, policy)
        with ThreadPoolExecutor(20) as threads:
            statuses = threads.map(lambda number: replicas[number % 2].chat(max_tokens=1000).status_code, range(20))
        assert sorted(statuses) == [200] * 3 + [402] * 17
        wait_for(lambda: len(backup.heard) >= 2)
        redis_server.client.flushall()
        assert [replica.chat(max_tokens=1000).status_code for replica in replicas] == [402, 402]

        wait_for(lambda: [row["requests"] for row in replicas[0].get("/admin/spend", ADMIN_KEY).json()] == [22])
        assert json.loads(replicas[1].run("spend", "--format", "json"))[0]["cost"] == "0.03006"
        assert sorted(heard.json["data"]["threshold"] for heard in backup.heard) == [80, 100]
        assert "webhook-signature" in backup.heard[0].headers


def test_the_spend_route_is_for_operators_and_explains_a_bad_query(serve, provider):
    gateway = serve(policy_for(provider.url))
    gateway.chat(user="=1+1", gateway={"tags": {"test": "spend route"}})
    query = {"by": "user", "tag:test": "spend route", "format": "csv"}
    report = wait_for(lambda: "1+1" in (got := gateway.get("/admin/spend", ADMIN_KEY, params=query)).text and got)
    assert "'=1+1" in report.text and len(report.text.splitlines()) == 2 and report.headers["x-gateway-records"]
    assert error_of(gateway.get("/admin/spend", KEY)) == (403, "forbidden")
    unclear = {"tenant": ["one", "two"]}, {"by": ["model", "day"]}, {"details": "1"}
    for query in ({"by": "colour"}, {"month": "May"}, {"format": "pdf"}, {"colour": "red"}, *unclear):
        assert error_of(gateway.get("/admin/spend", ADMIN_KEY, params=query)) == (400, "invalid_request")
