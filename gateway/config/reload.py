"""Keeps the last good policy, and replaces it when its files change."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

from gateway.config.compile.reuse import Reusable
from gateway.config.faults import Fault, PolicyError
from gateway.config.loader import load_policy
from gateway.config.policy import Policy
from gateway.config.source.files import Stamp, policy_files, stamp

Fingerprint: TypeAlias = tuple[tuple[Stamp, ...], tuple[Stamp, ...]]


class PolicySource:
    """Polls, since file events miss symlink swaps, bind mounts and network file systems."""

    def __init__(self, path: Path, environ: Mapping[str, str] = os.environ, poll_every: float = 0.5) -> None:
        self.path = path
        self.checks: list[Callable[[Policy, Policy], None]] = []  # (old, new); each raises PolicyError to refuse
        self._environ = environ
        self._poll_every = poll_every
        self._requested = asyncio.Event()
        self._reusable = Reusable()
        # Taken before loading, so that an edit made meanwhile counts as a change.
        own, _ = _fingerprint(path)
        self._other_files: dict[Path, Stamp] = {}
        self.current = load_policy(path, environ, self._other_files, self._reusable)
        self._loaded = self._last_seen = own, tuple(self._other_files.values())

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
        previous, seen = self._last_seen, await asyncio.to_thread(_fingerprint, self.path, self._other_files)
        self._last_seen = seen
        # Half a file can be a valid policy, so files must hold still from one look to the next.
        if not requested and (seen == self._loaded or seen != previous):
            return None
        named: dict[Path, Stamp] = {}
        result = await asyncio.to_thread(self._load, named)
        self._other_files, read = named, (seen[0], tuple(named.values()))
        if await asyncio.to_thread(_fingerprint, self.path, named) != read:
            return None
        self._loaded = self._last_seen = read
        return result if isinstance(result, PolicyError) else self._adopt(result)

    def _load(self, other_files: dict[Path, Stamp]) -> Policy | PolicyError:
        try:
            return load_policy(self.path, self._environ, other_files, self._reusable)
        except PolicyError as error:
            return error
        except Exception as error:
            # Whatever went wrong must not end the watch. Its text is left out, since it may quote a secret.
            message = f"Loading failed unexpectedly ({type(error).__name__}). Run `gateway check` to see where."
            return PolicyError(Fault(message, str(self.path)))

    def _adopt(self, policy: Policy) -> Policy | PolicyError:
        try:
            for check in self.checks:
                check(self.current, policy)
        except PolicyError as error:
            return error
        self.current = policy
        return policy


def _fingerprint(path: Path, other_files: Iterable[Path] = ()) -> Fingerprint:
    """Of the policy's own files, and of those that it names."""
    try:
        own = tuple(map(stamp, policy_files(path)))
    except PolicyError as error:
        own = ((str(error),),)
    return own, tuple(map(stamp, other_files))
