"""Tells the webhook of a refused reload, once for all the workers and replicas that share a Redis."""

import asyncio
import hashlib
from collections.abc import Sequence
from contextlib import aclosing, suppress

from gateway.config.policy import Policy
from gateway.config.reload import PolicySource, RefusedReload
from gateway.config.urls import parse_address
from gateway.control.webhooks import WebhookMessage, WebhookSender

_REDIS_TIMEOUT = 2.0
_REMEMBERED_FOR = 86400
_MOST_IN_TEXT, _MOST_IN_DATA = 5, 100


class RefusedReloadAlerts:
    def __init__(self, source: PolicySource, webhooks: WebhookSender) -> None:
        self._source, self._webhooks = source, webhooks
        self._latest: RefusedReload | None = None
        self._changed = asyncio.Event()

    def note(self, result: Policy | RefusedReload) -> None:
        self._latest = result if isinstance(result, RefusedReload) else None
        self._changed.set()

    async def run(self) -> None:
        """Post each new refusal, until cancelled."""
        announced = None
        while True:
            await self._changed.wait()
            self._changed.clear()
            refusal = self._latest
            name = _name_of(refusal) if refusal else None
            if name == announced or self._source.current.webhook is None:
                continue
            if announced:
                await self._ask_redis("DEL", announced)  # so that the same mistake is reported if it is made again
            announced = name
            # With Redis away, every worker posts: several alerts are better than none.
            if refusal and name and await self._ask_redis("SET", name, 1, "NX", "EX", _REMEMBERED_FOR):
                self._webhooks.post(self._source.current.webhook, *_message(refusal, name))

    async def _ask_redis(self, command: str, name: str, *arguments: str | int) -> bool:
        """Return false only if Redis answers no. Refusals are rare, so each command has a connection of its own."""
        if (url := self._source.current.state) is None:
            return True
        from redis.exceptions import RedisError  # The client is slow to import, and is not needed without `state`.

        from gateway.state.redis.connection import RedisConnector

        connector = RedisConnector(parse_address(url.reveal()))
        key = f"{{{connector.address.namespace}}}:refused-reload:{name}"
        with suppress(RedisError, OSError):
            async with asyncio.timeout(_REDIS_TIMEOUT), aclosing(connector), connector.connect() as client:
                return bool(await client.execute_command(command, key, *arguments))  # type: ignore[no-untyped-call]
        return True


def _name_of(refusal: RefusedReload) -> str:
    """Leave out the files' paths, which can differ between replicas."""
    faults = sorted((fault.key, fault.line) for fault in refusal.faults)
    return hashlib.sha256(ascii((refusal.digest, faults)).encode()).hexdigest()[:32]


def _message(refusal: RefusedReload, name: str) -> WebhookMessage:
    faults = [str(fault) for fault in refusal.faults]
    lines = ["An edit of the policy was refused, and the last good policy stays in force.", *_first_of(faults)]
    if refusal.revoked:
        lines += ["These changes took effect all the same:", *_first_of(refusal.revoked)]
    fields = {"alert_id": name, "faults": faults[:_MOST_IN_DATA], "revoked": refusal.revoked[:_MOST_IN_DATA]}
    return WebhookMessage("policy.refused", "\n".join(lines), fields)


def _first_of(lines: Sequence[str]) -> list[str]:
    more = len(lines) - _MOST_IN_TEXT
    return [*lines[:_MOST_IN_TEXT], *([f"And {more:,} more, which the log lists."] if more > 0 else [])]
