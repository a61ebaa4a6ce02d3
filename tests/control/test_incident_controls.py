from dataclasses import replace
from datetime import datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from gateway.control.incidents.controls import IncidentControls
from gateway.control.incidents.names import KnownKey, PolicyNames
from gateway.control.incidents.sync import FILE_NAME, OverrideBackup
from gateway.ledger.errors import BadQuery
from gateway.ledger.ledger import Ledger
from gateway.ledger.overrides import Override, OverrideSnapshot
from gateway.model.budget import Budget
from gateway.model.errors import CallError
from gateway.pipeline.overrides import ActiveOverrides

BERLIN = ZoneInfo("Europe/Berlin")
MIDNIGHT = datetime(2027, 2, 1, tzinfo=BERLIN).timestamp()
NAMES = PolicyNames(
    models={"openai": {None}},
    tenants=["acme", "beta"],
    keys=[KnownKey("acme", "ci", None), KnownKey("beta", "ci", None)],
    budgets=[Budget("acme", 10, "month", BERLIN), Budget("acme", 1, "day", BERLIN, each="user")],
)


@pytest.fixture
async def controls(tmp_path):
    ledger = Ledger(tmp_path, "USD")
    await ledger.open()
    yield IncidentControls(ledger, NAMES, "sam", MIDNIGHT - 60, purge_now=None)
    await ledger.close()


async def test_a_top_up_expires_at_midnight_in_the_budgets_zone(controls):
    granted = await controls.top_up("acme/day/each=user", "0.5", "u1", reason="asked nicely")
    assert await replace(controls, now=MIDNIGHT - 0.001).in_force() == [granted]
    assert await replace(controls, now=MIDNIGHT).in_force() == []


async def test_what_could_mean_several_things_is_refused(controls):
    with pytest.raises(BadQuery, match="acme/month, acme/day/each=user"):
        await controls.top_up("acme", "5", reason="launch")
    with pytest.raises(BadQuery, match="for each user"):
        await controls.top_up("acme/day/each=user", "5", reason="launch")
    with pytest.raises(BadQuery, match="acme, beta"):
        await controls.disable_key("ci", reason="leaked")
    with pytest.raises(BadQuery, match="not a pattern"):
        await controls.disable_target("openai", "gpt-*", reason="slow")
    assert await controls.audit_trail() == []


async def test_disabling_twice_takes_one_enable_even_after_the_policy_has_lost_the_name(controls):
    first = await controls.disable_target("openai", "gpt-9", reason="slow")
    assert await controls.disable_target("openai", "gpt-9", reason="still slow") == first
    await replace(controls, names=PolicyNames({}, [], [], [])).enable_target("openai", "gpt-9")
    assert await controls.in_force() == []


@pytest.mark.parametrize("damage", [b"", b"\xff\xfe", b'{"version": "x"}', b"[]"])
async def test_a_damaged_copy_is_reported_and_replaced(tmp_path, caplog, damage):
    backup, snapshot = (
        OverrideBackup(tmp_path, None),
        OverrideSnapshot(7, (Override("tenant", {"tenant": "acme"}, 1.5, "sam", "é"),)),
    )
    (tmp_path / FILE_NAME).write_bytes(damage)
    assert await backup.from_disk() is None and "cannot be read" in caplog.text
    await backup.save(snapshot)
    assert await backup.from_disk() == snapshot


@pytest.mark.parametrize("reason", ["a\0", "x" * 1001, b"caf\xe9".decode(errors="surrogateescape")], ids=len)
async def test_a_reason_that_no_database_can_hold_is_refused(controls, reason):
    with pytest.raises(BadQuery, match="A reason or a name"):
        await controls.disable_tenant("acme", reason=reason)


async def test_a_key_that_was_disabled_by_name_stays_so_when_it_is_renamed(controls):
    leaked, other = b"1" * 32, b"2" * 32
    keys = [KnownKey("acme", "ci", leaked.hex()), KnownKey("acme", "web", other.hex())]
    first = await replace(controls, names=replace(NAMES, keys=keys)).disable_key("ci", reason="leaked")
    assert (await controls.disable_key("ci", "acme", reason="again, without its variable")).id == first.id
    overrides, acme = ActiveOverrides(), SimpleNamespace(name="acme")
    overrides.replace(await controls.in_force())
    overrides.check_enabled(acme, SimpleNamespace(name="web", digest=other))
    with pytest.raises(CallError, match="disabled"):
        overrides.check_enabled(acme, SimpleNamespace(name="ci-old", digest=leaked))
    await controls.enable_key("ci")
    assert await controls.in_force() == []
