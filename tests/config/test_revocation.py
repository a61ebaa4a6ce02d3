"""A refused reload revokes the keys that it removes, and never adds a key or a right."""

import json
import os
import time
from pathlib import Path

import pytest

from gateway.config.compile.keys import hash_key
from gateway.config.faults import PolicyError
from gateway.config.reload import PolicySource, RefusedReload
from gateway.config.source import files

ACME, SPARE, GLOBEX, MAYA, NEW = (f"gw-{name}-0123456789abcdef" for name in ("acme", "spare", "globex", "maya", "new"))
ALL = {ACME, SPARE, GLOBEX, MAYA}
BASE = "providers: {p: {kind: simulated}}\nmodels: {m: {targets: [{provider: p, price: free}]}}\n"
FILES = {
    "base": BASE,
    "ops": f"operators:\n  maya:\n    key: {MAYA}\n    role: admin\n",
    "acme": f"tenants:\n  acme:\n    keys:\n      - name: main\n        key: {ACME}\n      - {SPARE}\n",
    "teams/globex": f"tenants:\n  globex: {{keys: [{GLOBEX}]}}\n",
}
FAULTS = {
    "a typo": b"heartbeet: 5s\n",
    "a syntax error": b"queue: [\n",
    "a tab": b"queue:\n\tmax_calls: 1\n",
    "a missing variable": b"heartbeat: ${UNSET}\n",
    "a byte that is not UTF-8": b"# caf\xe9\n",
    "a change that needs a restart": b"currency: EUR\n",
}


class Folder:
    def __init__(self, path, texts):
        self.path = path
        self.write(texts)
        self.source = PolicySource(path, {"ACME_KEY": ACME, "ACME_HASH": hash_key(ACME)[7:]})
        self.source.checks.append(self._refuse_another_currency)

    def write(self, texts):
        for name, text in texts.items():
            (file := self.path / f"{name}.yaml").parent.mkdir(exist_ok=True, parents=True)
            file.unlink() if text is None else file.write_bytes(text if isinstance(text, bytes) else text.encode())

    async def refuse(self, **texts):
        """Returns the keys that work afterwards."""
        self.write(texts)
        self.source.request_reload()
        self.refusal = await self.source.poll()
        assert isinstance(self.refusal, RefusedReload)
        return {text for text in (*ALL, NEW) if (key := self.key(text)) and not key.has_expired(time.time())}

    def key(self, text):
        return self.source.current.find_key(text.encode())

    @staticmethod
    def _refuse_another_currency(old, new):
        if old.currency != new.currency:
            raise PolicyError("`currency` cannot change.")


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "policies", FILES)


EDITS = {
    "a key replaced": ("acme", FILES["acme"].replace(ACME, NEW), {ACME}),
    "a key commented out": ("acme", FILES["acme"].replace(f"- {SPARE}", f"# - {SPARE}"), {SPARE}),
    "a tenant deleted": ("acme", "tenants: {}\n", {ACME, SPARE}),
    "a file emptied": ("acme", "", {ACME, SPARE}),
    "an operator deleted": ("ops", "", {MAYA}),
    "an expiry": ("acme", FILES["acme"].replace("- name: main", "- expires: 2020-01-01\n        name: main"), {ACME}),
    "an inline expiry": (
        "acme",
        f'tenants: {{acme: {{keys: [{{key: {ACME}}}, {{expires: "2020-01-01T10:00:00Z", key: {SPARE}}}]}}}}\n',
        {SPARE},
    ),
    "nothing": ("acme", FILES["acme"], set()),
}


@pytest.mark.parametrize("in_the_same_file", [False, True])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("edit", EDITS)
async def test_a_removal_holds_whatever_else_is_wrong(folder, edit, fault, in_the_same_file):
    name, text, removed = EDITS[edit]
    texts = {name: text.encode() + FAULTS[fault]} if in_the_same_file else {name: text, "other": FAULTS[fault]}
    assert await folder.refuse(**texts) == ALL - removed
    assert len(folder.refusal.revoked) == len(removed)
    assert "0123456789" not in repr(folder.refusal)


async def test_deleting_every_file_of_keys_revokes_them_although_the_policy_then_lacks_tenants(folder):
    assert await folder.refuse(acme=None, base=BASE + "x: [") == {GLOBEX, MAYA}
    assert await folder.refuse(**{"base": BASE, "teams/globex": None, "ops": None}) == set()


@pytest.mark.parametrize(
    "text",
    [
        f"tenants:\n  acme:\n    keyz: [{ACME}, {SPARE}]\n",
        f"tenats:\n  acme:\n    keys: [{ACME}, {SPARE}]\n",
        f"tenants:\n  acme:\n    keys: [{ACME} {SPARE}]\n",
        f"tenants:\n  acme:\n    keys: [{SPARE}]\n    keys: [{ACME}]\n",
        f"tenants:\n  acme:\n    keys:\n    -{ACME}\n    - key:{SPARE}\n",
        f'tenants:\n  acme:\n    keys: ["{hash_key(ACME).upper()}", “{SPARE}”\n',
        f"tenants:\n  acme:\n    keys: [${{ACME_KEY}}, {SPARE}]\n",
        f'tenants:\n  acme:\n    keys: ["sha256:${{ACME_HASH}}", "${{UNSET:-{SPARE}}}"',
        f"tenants:\n  acme:\n    keys: [$ACME_KEY, {SPARE}]\n",
        json.dumps({"tenants": {"acme": {"keys": [{"key": ACME}, SPARE]}}}, separators=(",", ":"))[:-1],
        f"<<<<<<< ours\n{FILES['acme']}=======\n",
        (FILES["acme"] + "x: [").encode("utf-16"),
        (FILES["acme"] + "# café").encode("cp1252"),
        FILES["acme"].replace("acme:", "acme-renamed:") + "x: 1",
        FILES["acme"].replace("name: main", "expires: soon"),
    ],
)
async def test_a_key_that_is_still_in_a_broken_file_goes_on_working(folder, text):
    assert await folder.refuse(acme=text) == ALL
    assert folder.refusal.revoked == ()


async def test_a_copy_of_a_teams_file_does_not_lock_the_team_out(folder):
    assert await folder.refuse(aaa=f"tenants: {{acme: {{keys: [{NEW}]}}}}") == ALL


async def test_a_key_comes_back_once_its_file_is_written_to_the_end(folder):
    assert await folder.refuse(other="x: [", acme=FILES["acme"][:-10]) == ALL - {SPARE}
    assert await folder.refuse(acme=FILES["acme"]) == ALL


@pytest.mark.parametrize("length", [0, 20, len(BASE), len(BASE) + 12])
async def test_a_sole_file_that_ends_before_its_keys_revokes_nothing(tmp_path, length):
    text = BASE + f"tenants: {{acme: {{keys: [{ACME}]}}}}"
    folder = Folder(tmp_path, {"policy": text})
    assert await folder.refuse(policy=text[:length]) == {ACME}
    assert await folder.refuse(policy=BASE + "tenants: {}\nx: 1") == set()
    assert await folder.refuse(policy=text[:length]) == set()


async def test_a_missing_folder_changes_nothing(folder):
    assert await folder.refuse(other="x: [", ops="") == ALL - {MAYA}
    folder.path.rename(folder.path.with_name("away"))
    assert await folder.refuse() == ALL - {MAYA}
    folder.path.mkdir()
    assert await folder.refuse() == ALL - {MAYA}


async def test_what_cannot_be_read_keeps_its_own_keys_and_no_others(folder, monkeypatch):
    def scandir(path, scandir=os.scandir):
        if Path(path).name == "teams":
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(files.os, "scandir", scandir)  # Permissions do not stop root.
    (folder.path / "ops.yaml").unlink()
    (folder.path / "ops.yaml").symlink_to("nowhere")
    assert await folder.refuse() == ALL
    folder.write({"acme": None})
    assert await folder.source.poll() is None
    assert len((await folder.source.poll()).revoked) == 2
    assert folder.key(GLOBEX) and folder.key(MAYA)


@pytest.mark.parametrize("fault", ["a typo", "a syntax error"])
async def test_rights_shrink_and_never_grow(tmp_path, fault):
    def ops(role, expires):
        return f"operators:\n  maya:\n    key: {{key: {MAYA}, expires: {expires}}}\n    role: {role}\n".encode()

    folder = Folder(tmp_path, FILES | {"ops": ops("viewer", "2090-01-01")})
    before = folder.key(MAYA)
    await folder.refuse(ops=ops("admin", "2099-01-01") + FAULTS[fault])
    assert folder.key(MAYA) == before
    await folder.refuse(ops=ops("metrics", "2080-01-01") + FAULTS[fault])
    assert folder.key(MAYA).owner.role == "metrics" and folder.key(MAYA).expires < before.expires


async def test_a_key_that_moves_to_another_owner_loses_the_old_ones_rights(folder):
    moved = f"tenants:\n  globex: {{keys: [{GLOBEX}, {MAYA}, {SPARE}]}}\nx: 1"
    assert await folder.refuse(**{"teams/globex": moved, "ops": "", "acme": FILES["acme"].replace(SPARE, NEW)}) == {
        ACME,
        GLOBEX,
    }
    assert folder.refusal.revoked == ("A key of operator `maya` is revoked.", "A key of tenant `acme` is revoked.")
