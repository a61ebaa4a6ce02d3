"""nginx with the shipped configuration, in which only addresses are changed."""

import contextlib
import socket
import subprocess
from pathlib import Path

import yaml

from tests.support.gateway import wait_for
from tests.support.ports import free_port
from tests.support.prometheus import program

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

    def listens():
        assert process.poll() is None, (folder / "nginx.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (folder / "nginx.log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        wait_for(listens)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()
