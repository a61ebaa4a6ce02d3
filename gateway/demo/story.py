"""Plays the scenes in order, in a thread beside the gateway."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable, Mapping

import httpx

from gateway.config.policy import Policy
from gateway.demo.client import Client, Stopping, Surprise
from gateway.demo.scenes import SCENES
from gateway.demo.screen import Screen
from gateway.demo.stage import Stage

log = logging.getLogger("gateway.demo")

_LONGEST_SCENE = 90
_LONGEST_STOP = 5


class Story:
    def __init__(
        self,
        address: str,
        keys: Mapping[str, str],
        policy: Callable[[], Policy],
        screen: Screen,
        pause: float,
        on_end: Callable[[], None],
    ) -> None:
        self._address = address
        self._keys = keys
        self._policy = policy
        self._screen = screen
        self._pause = pause
        self._on_end = on_end
        self._loop = asyncio.new_event_loop()
        self._task: asyncio.Task[None] | None = None
        # Not on the gateway's loop, where a terminal that has stopped scrolling would stall its calls.
        self._thread = threading.Thread(target=self._run, name="story", daemon=True)

    def start(self) -> None:
        self._task = self._loop.create_task(self._tell_until_shutdown())
        self._thread.start()

    def stop(self) -> None:
        if self._task:
            self._loop.call_soon_threadsafe(self._task.cancel)
            self._thread.join(_LONGEST_STOP)
        if not self._thread.is_alive():
            self._loop.close()

    def _run(self) -> None:
        assert self._task
        with contextlib.suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)

    async def _tell_until_shutdown(self) -> None:
        # Without `trust_env`, since a proxy named in the environment must not get calls meant for loopback.
        async with httpx.AsyncClient(base_url=self._address, timeout=_LONGEST_SCENE, trust_env=False) as http:
            client = Client(http, self._keys)
            try:
                async with asyncio.TaskGroup() as tasks:
                    watch = tasks.create_task(client.watch_for_shutdown())
                    await self._tell(Stage(client, self._policy, self._screen.line))
                    watch.cancel()
            except* Stopping:
                pass

    async def _tell(self, stage: Stage) -> None:
        surprises = []
        for number, (title, play) in enumerate(SCENES, 1):
            await asyncio.sleep(self._pause)
            self._screen.write(f"\n{number}/{len(SCENES)}  {title}\n")
            try:
                async with asyncio.timeout(_LONGEST_SCENE):
                    await play(stage)
            except Stopping:
                raise
            except Exception as error:  # The gateway is still serving, and the other scenes may yet work.
                stage.say(f"Not as planned. {_what_happened(error)}")
                surprises.append(str(number))
        await asyncio.sleep(self._pause)
        but = f" Not as planned: {', '.join(surprises)}." if surprises else ""
        self._screen.write(f"\nThe story is over, after {stage.client.answered:,} answered calls.{but}\n\n")
        self._on_end()


def _what_happened(error: Exception) -> str:
    if isinstance(error, Surprise):
        return str(error)
    if isinstance(error, TimeoutError):
        return f"The scene had not ended after {_LONGEST_SCENE} s."
    log.error("a scene failed", exc_info=error)
    return f"The scene stopped at {type(error).__name__}; the log says where."
