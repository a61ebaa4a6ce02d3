"""Real Redis servers and sentinels on loopback. TEST_REDIS_SERVER names another program, such as valkey-server."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.ports import free_port

PROGRAM = os.environ.get("TEST_REDIS_SERVER", "redis-server")


class RedisServer:
    """A context manager. `settings` are lines of redis.conf, and `client` is a synchronous client."""

    flags = ()

    def __init__(self, *settings, password=None):
        if not shutil.which(PROGRAM):
            pytest.skip(f"{PROGRAM} is not installed")
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis(
            "127.0.0.1", self.port, password=password, socket_timeout=5, protocol=2, retry=Retry(NoBackoff(), 0)
        )
        self._settings = [*settings, *([f'requirepass "{password}"'] if password else [])]

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="redis-"))
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._folder)

    def start(self):
        """Starts empty, on the same port as before."""
        config, log = self._folder / "redis.conf", self._folder / "log"
        lines = ["bind 127.0.0.1", f"port {self.port}", f'dir "{self._folder}"', *self._own_settings(), *self._settings]
        config.write_text("\n".join(lines) + "\n")
        with log.open("w") as output:
            self._process = subprocess.Popen([PROGRAM, config, *self.flags], stdout=output, stderr=output)
        deadline = time.monotonic() + 20
        while True:
            try:
                self.client.ping()
                return
            except redis.ConnectionError:
                assert self._process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.01)

    def kill(self):
        self._process.kill()
        self._process.wait()
        self.client.connection_pool.disconnect()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def _own_settings(self):
        return ['save ""', "repl-diskless-sync-delay 0"]


class SentinelServer(RedisServer):
    """Watches `primary` under the name `main`, and decides alone."""

    flags = ("--sentinel",)

    def __init__(self, primary, *settings, password=None):
        super().__init__(*settings, password=password)
        self.url = f"redis+sentinel://127.0.0.1:{self.port}/main/0"
        self._primary = primary

    def start(self):
        """Held up for 2 s, a sentinel would do nothing for 30, and then find every replica too stale to promote."""
        super().start()
        with contextlib.suppress(redis.ResponseError):  # Redis 6 has no such setting.
            self.client.execute_command("SENTINEL", "DEBUG", "tilt-trigger", 3_600_000, "tilt-period", 1)

    def _own_settings(self):
        return [
            f"sentinel monitor main 127.0.0.1 {self._primary.port} 1",
            "sentinel down-after-milliseconds main 500",
            "sentinel failover-timeout main 2000",
        ]
