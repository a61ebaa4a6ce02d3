"""Keeps the last good policy, and replaces it when its files change. A refused reload still revokes keys."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from gateway.config.compile.incremental import CompileCache
from gateway.config.faults import PolicyError, PolicyFault
from gateway.config.loader import collector_paused, compile_document, read_document
from gateway.config.policy import Policy
from gateway.config.revocation import describe_changes, files_of_owners, keys_still_held
from gateway.config.source.document import PolicyDocument
from gateway.config.source.files import Stamp, policy_files, stamp

Fingerprint: TypeAlias = tuple[tuple[Stamp, ...], tuple[Stamp, ...]]


@dataclass(frozen=True, slots=True)
class RefusedReload:
    """Why the files are not the policy in force. None of its texts holds a secret."""

    faults: tuple[PolicyFault, ...]
    revoked: tuple[str, ...]  # a sentence for each key that was revoked or restricted all the same
    digest: str  # of the refused files


class PolicySource:
    """Polls, since file events miss symlink swaps, bind mounts and network file systems."""

    def __init__(self, path: Path, environ: Mapping[str, str] = os.environ, poll_every: float = 0.5) -> None:
        self.path = path
        self.checks: list[Callable[[Policy, Policy], None]] = []  # (old, new); each raises PolicyError to refuse
        self.listeners: list[Callable[[Policy | RefusedReload], None]] = []  # called once `current` is replaced
        self._environ = environ
        self._poll_every = poll_every
        self._requested = asyncio.Event()
        self._reusable = CompileCache()
        # Taken before loading, so that an edit made meanwhile counts as a change.
        own, _ = _fingerprint(path)
        with collector_paused(), contextlib.closing(read_document(path, environ, self._reusable)) as document:
            # After a refused reload, `current` is the last good policy without the keys that have been removed since.
            self.current = self._last_good = compile_document(document, self._reusable)
            self._files_of_owners = files_of_owners(document)
        self._other_files = document.other_files
        self._loaded = self._last_seen = own, tuple(self._other_files.values())

    def request_reload(self) -> None:
        """Reloads at once, changed or not. Call it on the event loop, as `loop.add_signal_handler` does."""
        self._requested.set()

    async def watch(self) -> None:
        """Polls until it is cancelled, and tells the listeners of each reload."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._poll_every):
                    await self._requested.wait()
            if result := await self.poll():
                for listener in self.listeners:
                    listener(result)

    async def poll(self) -> Policy | RefusedReload | None:
        """One look at the files. None if there is nothing new to say."""
        requested = self._requested.is_set()
        self._requested.clear()
        previous, seen = self._last_seen, await asyncio.to_thread(_fingerprint, self.path, self._other_files)
        self._last_seen = seen
        # Half a file can be a valid policy, so files must hold still from one look to the next.
        if not requested and (seen == self._loaded or seen != previous):
            return None
        with collector_paused():
            try:
                return await self._reload(seen[0])
            except Exception as error:
                self._loaded = seen
                return RefusedReload((self._unexpected(error),), self._revoked(), "")

    async def _reload(self, own_stamps: tuple[Stamp, ...]) -> Policy | RefusedReload | None:
        document = await asyncio.to_thread(read_document, self.path, self._environ, self._reusable)
        try:
            policy, faults = await asyncio.to_thread(self._compile, document)
            self._other_files, read = document.other_files, (own_stamps, tuple(document.other_files.values()))
            if await asyncio.to_thread(_fingerprint, self.path, self._other_files) != read:
                return None
            self._loaded = self._last_seen = read
            if policy is None or (faults := self._objections(policy)):
                return await self._refuse(document, faults)
            self._files_of_owners = files_of_owners(document)
            self.current = self._last_good = policy
            return policy
        finally:
            await asyncio.to_thread(document.close)

    def _compile(self, document: PolicyDocument) -> tuple[Policy | None, tuple[PolicyFault, ...]]:
        try:
            return compile_document(document, self._reusable), ()
        except PolicyError as error:
            return None, error.faults
        except Exception as error:
            return None, (self._unexpected(error),)

    def _objections(self, policy: Policy) -> tuple[PolicyFault, ...]:
        try:
            for check in self.checks:
                check(self.current, policy)
        except PolicyError as error:
            return error.faults
        return ()

    async def _refuse(self, document: PolicyDocument, faults: tuple[PolicyFault, ...]) -> RefusedReload:
        good = self._last_good
        keys = await asyncio.to_thread(keys_still_held, good, self._files_of_owners, self.current.keys, document)
        self.current = replace(good, keys=keys)
        return RefusedReload(faults, self._revoked(), document.digest.hexdigest())

    def _revoked(self) -> tuple[str, ...]:
        return tuple(describe_changes(self._last_good.keys, self.current.keys))

    def _unexpected(self, error: Exception) -> PolicyFault:
        # Whatever went wrong must not end the watch. Its text is left out, since it may quote a secret.
        message = f"Loading failed unexpectedly ({type(error).__name__}). Run `gateway check` to see where."
        return PolicyFault(message, str(self.path))


def _fingerprint(path: Path, other_files: Iterable[Path] = ()) -> Fingerprint:
    """Of the policy's own files, and of those that it names."""
    faults: list[PolicyFault] = []
    try:
        own = tuple(map(stamp, policy_files(path, faults)))
    except PolicyError as error:
        own, faults = (), list(error.faults)
    return (*own, *((fault,) for fault in faults)), tuple(map(stamp, other_files))
