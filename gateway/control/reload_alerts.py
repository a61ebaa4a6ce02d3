"""Tells the webhook of a refused reload, once for all the workers and replicas that share a Redis."""

import asyncio
import hashlib
from collections.abc import Sequence
from contextlib import aclosing, suppress

from gateway.config.policy import Policy
from gateway.config.reload import PolicySource, RefusedReload
from gateway.config.urls import parse_redis_url
from gateway.control.webhooks import WebhookMessage, WebhookSender

_REDIS_TIMEOUT = 2.0
_DEDUPLICATION_TTL = 86400
_MAX_IN_TEXT, _MAX_IN_DATA = 5, 100


class RefusedReloadAlerts:
    """Posts an alert for each refused reload. The worker that first sets its key in Redis is the one to post."""

    def __init__(self, source: PolicySource, webhooks: WebhookSender) -> None:
        self._source, self._webhooks = source, webhooks
        self._latest: RefusedReload | None = None
        self._changed = asyncio.Event()

    def note(self, result: Policy | RefusedReload) -> None:
        """Take the result of a reload, as a listener of `PolicySource`."""
        self._latest = result if isinstance(result, RefusedReload) else None
        self._changed.set()

    async def run(self) -> None:
        """Post each newly refused reload, until cancelled."""
        announced = None
        while True:
            await self._changed.wait()
            self._changed.clear()
            refusal = self._latest
            alert_id = _alert_id(refusal) if refusal else None
            if alert_id == announced or self._source.current.webhook is None:
                continue
            if announced:
                # Forget the last alert, so that the same mistake is reported if it is made again.
                await self._run_on_redis("DEL", announced)
            announced = alert_id
            # If Redis is down, every worker posts, since several alerts are better than none.
            if refusal and alert_id and await self._run_on_redis("SET", alert_id, 1, "NX", "EX", _DEDUPLICATION_TTL):
                self._webhooks.post(self._source.current.webhook, *_message(refusal, alert_id))

    async def _run_on_redis(self, command: str, alert_id: str, *arguments: str | int) -> bool:
        """Run a command on an alert's key. Return False only if Redis answers that it changed nothing.

        Without a working Redis the result is True. Refused reloads are rare, so each command has its own connection.
        """
        if (url := self._source.current.state) is None:
            return True
        from redis.exceptions import RedisError  # The client is slow to import, and is not needed without `state`.

        from gateway.state.redis.connection import RedisConnector

        connector = RedisConnector(parse_redis_url(url.reveal()))
        key = f"{{{connector.address.namespace}}}:refused-reload:{alert_id}"
        with suppress(RedisError, OSError):
            async with asyncio.timeout(_REDIS_TIMEOUT), aclosing(connector), connector.connect() as client:
                return bool(await client.execute_command(command, key, *arguments))  # type: ignore[no-untyped-call]
        return True


def _alert_id(refusal: RefusedReload) -> str:
    """Return an id that every replica gives this refused reload. It leaves out file paths, which can differ."""
    faults = sorted((fault.key, fault.line) for fault in refusal.faults)
    return hashlib.sha256(ascii((refusal.digest, faults)).encode()).hexdigest()[:32]


def _message(refusal: RefusedReload, alert_id: str) -> WebhookMessage:
    faults = [str(fault) for fault in refusal.faults]
    lines = ["An edit of the policy was refused, and the last good policy stays in force.", *_first_lines(faults)]
    if refusal.revoked:
        lines += ["These changes took effect all the same:", *_first_lines(refusal.revoked)]
    fields = {"alert_id": alert_id, "faults": faults[:_MAX_IN_DATA], "revoked": refusal.revoked[:_MAX_IN_DATA]}
    return WebhookMessage("policy.refused", "\n".join(lines), fields)


def _first_lines(lines: Sequence[str]) -> list[str]:
    more = len(lines) - _MAX_IN_TEXT
    return [*lines[:_MAX_IN_TEXT], *([f"And {more:,} more, which the log lists."] if more > 0 else [])]
