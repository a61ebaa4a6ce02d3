"""Keeps the last good policy, and replaces it when its files change."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeAlias

from gateway.config.faults import Fault, PolicyError
from gateway.config.files import policy_files
from gateway.config.loader import load_policy
from gateway.config.policy import Policy

Fingerprint: TypeAlias = tuple[tuple[object, ...], ...]


class PolicySource:
    """Polls, since file events miss symlink swaps, bind mounts and network file systems."""

    def __init__(self, path: Path, environ: Mapping[str, str] = os.environ, poll_every: float = 0.5) -> None:
        self.path = path
        self.validate: Callable[[Policy, Policy], None] | None = None  # (old, new); raises PolicyError to refuse
        self._environ = environ
        self._poll_every = poll_every
        self._requested = asyncio.Event()
        # Taken before loading, so that an edit made meanwhile counts as a change.
        self._loaded = self._last_seen = _fingerprint(path)
        self.current = load_policy(path, environ)

    def request_reload(self) -> None:
        """Reloads at once, changed or not. Call it on the event loop, as `loop.add_signal_handler` does."""
        self._requested.set()

    async def watch(self, on_result: Callable[[Policy | PolicyError], None]) -> None:
        """Runs until cancelled. `current` is already replaced when `on_result` gets a policy."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._poll_every):
                    await self._requested.wait()
            if result := await self.poll():
                on_result(result)

    async def poll(self) -> Policy | PolicyError | None:
        """One look at the files. None if there is nothing new to say."""
        requested = self._requested.is_set()
        self._requested.clear()
        previous, seen = self._last_seen, await asyncio.to_thread(_fingerprint, self.path)
        self._last_seen = seen
        # Half a file can be a valid policy, so files must hold still from one look to the next.
        if not requested and (seen == self._loaded or seen != previous):
            return None
        result = await asyncio.to_thread(self._load)
        if await asyncio.to_thread(_fingerprint, self.path) != seen:
            return None
        self._loaded = seen
        return result if isinstance(result, PolicyError) else self._adopt(result)

    def _load(self) -> Policy | PolicyError:
        try:
            return load_policy(self.path, self._environ)
        except PolicyError as error:
            return error
        except Exception as error:
            # Whatever went wrong must not end the watch. Its text is left out, since it may quote a secret.
            message = f"Loading failed unexpectedly ({type(error).__name__}). Run `gateway check` to see where."
            return PolicyError(Fault(message, str(self.path)))

    def _adopt(self, policy: Policy) -> Policy | PolicyError:
        try:
            if self.validate:
                self.validate(self.current, policy)
        except PolicyError as error:
            return error
        self.current = policy
        return policy


def _fingerprint(path: Path) -> Fingerprint:
    try:
        stats = [(file, file.stat()) for file in policy_files(path)]
    except (OSError, PolicyError) as error:
        return ((str(error),),)
    return tuple((file, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in stats)
