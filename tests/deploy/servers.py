"""nginx and Prometheus with the shipped configurations, in which only addresses, paths and intervals are changed."""

import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.gateway import wait_for
from tests.support.redis_server import free_port

DEPLOY = Path(__file__).parents[2] / "deploy"
_NGINX_MAIN = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    include gateway.conf;
}
"""


def shipped(name):
    return yaml.safe_load((DEPLOY / name).read_text("utf-8"))


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(f"{name} is not installed")


@contextlib.contextmanager
def running_nginx(folder, replica_ports):
    """Yields its URL."""
    port, text = free_port(), (DEPLOY / "nginx/gateway.conf").read_text("utf-8")
    for before, after in zip((8080, 8081, 8082), (port, *replica_ports), strict=True):
        text = text.replace(f"127.0.0.1:{before}", f"127.0.0.1:{after}")
    (folder / "gateway.conf").write_text(text)
    (folder / "nginx.conf").write_text(_NGINX_MAIN)
    command = [program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    check = subprocess.run([*command, "-t"], capture_output=True, text=True, timeout=60)
    assert check.returncode == 0 and "[warn]" not in check.stderr, check.stderr
    with _running(command, folder / "nginx.log", port) as url:
        yield url


@contextlib.contextmanager
def running_prometheus(folder, replica_ports, key):
    """Yields its URL."""
    port, config = free_port(), shipped("prometheus/prometheus.yml")
    (folder / "key").write_text(key)
    config["global"]["scrape_interval"] = "500ms"
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    [job] = config["scrape_configs"]
    job["authorization"]["credentials_file"] = str(folder / "key")
    job["static_configs"] = [{"targets": [f"127.0.0.1:{each}" for each in replica_ports]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    command = [
        program("prometheus"),
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'series'}",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with _running(command, folder / "prometheus.log", port) as url:
        yield url


@contextlib.contextmanager
def _running(command, log_file, port):
    def listens():
        assert process.poll() is None, log_file.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with log_file.open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        wait_for(listens)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()
