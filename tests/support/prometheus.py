"""A real Prometheus on loopback, and a reader for /metrics."""

import os
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.gateway import wait_for
from tests.support.policies import ADMIN_KEY
from tests.support.ports import free_port

RULES = Path(__file__).parents[2] / "deploy/prometheus/rules.yml"


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(f"{name} is not installed")


class Scrape:
    def __init__(self, text):
        self.text = text
        self._samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def samples(self, name, **labels):
        return [one for one in self._samples if one.name == name and labels.items() <= one.labels.items()]

    def total(self, name, **labels):
        return sum(sample.value for sample in self.samples(name, **labels))

    def by(self, label, name, **labels):
        values = {sample.labels[label] for sample in self.samples(name, **labels)}
        return {value: self.total(name, **labels, **{label: value}) for value in values}


def scrape(gateway):
    """On a new connection, so that any worker may answer."""
    headers = {"authorization": f"Bearer {ADMIN_KEY}", "connection": "close"}
    return Scrape(gateway.http.get("/metrics", headers=headers).raise_for_status().text)


class Prometheus:
    """A context manager. It runs the shipped configuration and rules, with other addresses and shorter intervals.

    It waits 5 s before its first scrape, so start it before the gateways.
    """

    def __init__(self, folder, ports, key=ADMIN_KEY):
        self._program, self._folder = program("prometheus"), folder
        config = yaml.safe_load(RULES.with_name("prometheus.yml").read_text("utf-8"))
        config["global"] = dict.fromkeys(("scrape_interval", "evaluation_interval"), "1s")
        config["rule_files"] = [str(RULES.with_name(name)) for name in config["rule_files"]]
        [job] = config["scrape_configs"]
        job["authorization"]["credentials_file"] = str(folder / "key")
        job["static_configs"] = [{"targets": [f"127.0.0.1:{port}" for port in ports]}]
        (folder / "key").write_text(key)
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))

    def __enter__(self):
        address = f"127.0.0.1:{free_port()}"
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address={address}"]
        with (self._folder / "prometheus.log").open("wb") as log:
            self._process = subprocess.Popen([self._program, *options], cwd=self._folder, stdout=log, stderr=log)
        self.http = httpx.Client(base_url=f"http://{address}", timeout=30, trust_env=False)
        try:
            wait_for(self._is_ready)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        self.http.close()

    def query(self, expression):
        """Labels and value, for each series that has a number."""
        reply = self.http.post("/api/v1/query", data={"query": expression}).json()
        assert reply["status"] == "success", (expression, reply)
        return [(one["metric"], float(one["value"][1])) for one in reply["data"]["result"] if one["value"][1] != "NaN"]

    def _is_ready(self):
        assert self._process.poll() is None, (self._folder / "prometheus.log").read_text()
        try:
            return self.http.get("/-/ready").is_success
        except httpx.TransportError:
            return False
