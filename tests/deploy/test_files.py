"""The files that cannot be run without a container engine, a cluster or systemd: they are valid, and agree."""

import re
import subprocess
import sys

import pytest
import yaml

from gateway.config.loader import load_policy
from gateway.ledger.ledger import CLOSE_TIMEOUT
from gateway.server.process.worker import KEEP_ALIVE
from tests.deploy.servers import DEPLOY, shipped
from tests.support.prometheus import program

UNIT = (DEPLOY / "systemd/gateway@.service").read_text("utf-8")
COMPOSE = shipped("compose.yaml")
POD = shipped("kubernetes/statefulset.yaml")["spec"]["template"]
_VARIABLE = r"\$\{(\w+)(.*?)\}"


@pytest.fixture
def secrets(tmp_path):
    subprocess.run([DEPLOY / "new-secrets", tmp_path / ".env"], check=True, capture_output=True)
    return dict(line.split("=") for line in (tmp_path / ".env").read_text().splitlines())


@pytest.fixture
def policy(secrets):
    given = COMPOSE["services"]["gateway"]["environment"]
    environ = {name: re.sub(_VARIABLE, lambda found: secrets[found[1]], text) for name, text in given.items()}
    return load_policy(DEPLOY / "policy", environ)


def test_secrets_are_random_private_and_never_overwritten(secrets, tmp_path):
    file = tmp_path / ".env"
    before = file.read_text()
    assert len(set(secrets.values())) == len(secrets) and {len(value) for value in secrets.values()} == {48}
    assert file.stat().st_mode & 0o777 == 0o600
    assert subprocess.run([DEPLOY / "new-secrets", file], capture_output=True).returncode == 1
    assert file.read_text() == before


def test_compose_demands_every_secret_and_gives_the_policy_what_it_reads(secrets, policy):
    used = re.findall(_VARIABLE, (DEPLOY / "compose.yaml").read_text("utf-8"))
    assert {name for name, _ in used} == set(secrets) and all(rest.startswith(":?") for _, rest in used)
    assert not policy.warnings
    scrape_key = secrets[COMPOSE["secrets"]["scrape_key"]["environment"]]
    assert policy.find_key(scrape_key.encode()).owner.role == "metrics"


def test_compose_mounts_folders_that_exist_and_publishes_only_on_loopback():
    for service in COMPOSE["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        for source in (volume.partition(":")[0] for volume in service.get("volumes", [])):
            assert source in COMPOSE["volumes"] or (DEPLOY / source).is_dir(), source


def test_nothing_kills_the_gateway_before_it_has_drained(policy):
    waits = [
        int(COMPOSE["services"]["gateway"]["stop_grace_period"].removesuffix("m")) * 60,
        POD["spec"]["terminationGracePeriodSeconds"],
        int(re.search(r"TimeoutStopSec=(\d+)", UNIT)[1]),
    ]
    assert min(waits) >= policy.shutdown_delay + policy.shutdown_grace + 3 * CLOSE_TIMEOUT
    probe = POD["spec"]["containers"][0]["readinessProbe"]
    assert probe["periodSeconds"] * probe["failureThreshold"] < policy.shutdown_delay


def test_keep_alive_outlasts_the_most_patient_load_balancer():
    assert KEEP_ALIVE > 600


def test_the_kubernetes_manifests_fit_the_schema_and_select_the_pods():
    validator = pytest.importorskip("kubernetes_validate")
    kustomization = shipped("kustomization.yaml")
    texts = [(DEPLOY / name).read_text("utf-8") for name in kustomization["resources"]]
    for manifest in (manifest for text in texts for manifest in yaml.safe_load_all(text)):
        validator.validate(manifest, "1.32", strict=True)
        selector = manifest["spec"]["selector"]
        assert selector.get("matchLabels", selector) == POD["metadata"]["labels"]
    policy_files = [str(file.relative_to(DEPLOY)) for file in sorted((DEPLOY / "policy").iterdir())]
    assert kustomization["configMapGenerator"][0]["files"] == policy_files


def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    unit = tmp_path / "gateway@8081.service"
    unit.write_text(UNIT.replace("/opt/gateway", sys.prefix))
    done = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True, text=True, timeout=60)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "gateway" in line]) == (0, [])
