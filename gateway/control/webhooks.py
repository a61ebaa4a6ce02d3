"""Posts events in a form that Slack shows, signed as Standard Webhooks. The URL is a secret, and is never logged."""

import asyncio
import base64
import hmac
import json
import logging
import re
import secrets
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import httpx

from gateway.config.policy import Webhook
from gateway.model.clock import Clock
from gateway.model.money import format_money
from gateway.model.secret import Secret
from gateway.rules.budgets import field_of
from gateway.rules.retries import retry_hint
from gateway.state.budgets.types import BudgetAlert
from gateway.upstream.headers import USER_AGENT

log = logging.getLogger("gateway.webhooks")

MOST_QUEUED = 1000
PAUSES = (1.0, 5.0, 25.0)  # before each retry
LONGEST_PAUSE = 60.0
TIMEOUT = 10.0
CLOSE_TIMEOUT = 5.0
_LONGEST_TEXT = 3000
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# Chat programs that copy Slack's format can ring everyone for the bare word.
_MENTION = re.compile(r"@(?=(?:all|channel|everyone|here)\b)", re.IGNORECASE)


class WebhookMessage(NamedTuple):
    event: str
    text: str
    fields: dict[str, Any]


class _Delivery(NamedTuple):
    webhook: Webhook
    event: str
    id: str
    body: bytes


class WebhookSender:
    def __init__(self, transport: httpx.AsyncBaseTransport, clock: Clock) -> None:
        self._transport = transport
        self._clock = clock
        self._queue: deque[_Delivery] = deque()
        self._task: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    def post(self, webhook: Webhook | None, event: str, text: str, fields: Mapping[str, Any]) -> None:
        """`text` is plain, and is escaped here. With no webhook, nothing is sent."""
        if webhook is None:
            return
        if len(self._queue) >= MOST_QUEUED:
            _log_loss(event, "too many are waiting")
            return
        payload = {
            "text": _MENTION.sub("@\u200b", text[:_LONGEST_TEXT].translate(_ESCAPES)),
            "mrkdwn": False,
            "unfurl_links": False,
            "unfurl_media": False,
            "type": event,
            "timestamp": datetime.fromtimestamp(self._clock.wall(), UTC).isoformat(timespec="seconds"),
            "data": dict(fields),
        }
        body = json.dumps(payload, default=str).encode()
        self._queue.append(_Delivery(webhook, event, f"msg_{secrets.token_hex(16)}", body))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())

    async def close(self) -> None:
        """Sends what is waiting, without pauses. Close the transport afterwards."""
        self._closing.set()
        if self._task:
            await asyncio.wait([self._task], timeout=CLOSE_TIMEOUT)
            self._task.cancel()
            await asyncio.wait([self._task])
        while self._queue:
            _log_loss(self._queue.popleft().event, "the gateway is stopping")

    async def _drain(self) -> None:
        while self._queue:
            if cause := await self._deliver(self._queue[0]):
                _log_loss(self._queue[0].event, cause)
            self._queue.popleft()

    async def _deliver(self, delivery: _Delivery) -> str | None:
        """Why it could not be delivered."""
        for pause in (*PAUSES, None):
            hint = None
            try:
                response = await self._send(delivery)
            except Exception as error:
                cause = type(error).__name__  # Its text can hold the URL.
            else:
                if response.status_code < 300:
                    return None
                cause = f"status {response.status_code}"
                if response.status_code < 500 and response.status_code not in (408, 429):
                    break
                hint = retry_hint(response.headers, self._clock.wall())
            if pause is not None:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._closing.wait(), min(max(pause, hint or 0), LONGEST_PAUSE))
        return cause

    async def _send(self, delivery: _Delivery) -> httpx.Response:
        moment = str(int(self._clock.wall()))
        headers = {"content-type": "application/json", "user-agent": USER_AGENT}
        headers |= {"webhook-id": delivery.id, "webhook-timestamp": moment}
        if secret := delivery.webhook.secret:
            signature = hmac.digest(_key_of(secret), f"{delivery.id}.{moment}.".encode() + delivery.body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        request = httpx.Request("POST", delivery.webhook.url.reveal(), headers=headers, content=delivery.body)
        async with asyncio.timeout(TIMEOUT):
            response = await self._transport.handle_async_request(request)
            await response.aclose()
        return response


def alert_message(alert: BudgetAlert, currency: str) -> WebhookMessage:
    """For `webhooks.post(policy.webhook, *alert_message(alert, policy.currency))`."""
    budget_status, budget = alert.budget_status, alert.budget_status.budget
    spent, limit = format_money(budget_status.spent), format_money(budget_status.limit)
    name = "".join(letter if letter.isprintable() else " " for letter in budget_status.description)
    news = "has refused a call" if alert.refused else f"has reached {alert.threshold:g}%"
    text = (
        f"{name[0].upper()}{name[1:]} {news}: {spent} of {limit} {currency} is spent. "
        f"It resets on {budget_status.resets_at:%Y-%m-%d at %H:%M} ({budget.timezone.key})."
    )
    fields = {
        "alert_id": alert.id,
        "budget": budget_status.id,
        "name": budget.name,
        "tenant": budget.tenant,
        "field": field_of(budget),
        "value": budget_status.value,
        "per": budget.per,
        "on_limit": budget.on_limit,
        "threshold": alert.threshold,
        "refused": alert.refused,
        "spent": spent,
        "limit": limit,
        "currency": currency,
        "resets_at": budget_status.resets_at.isoformat(),
    }
    return WebhookMessage("budget.threshold", text, fields)


def _key_of(secret: Secret) -> bytes:
    """`whsec_` and base64, as the standard writes a key, or else the text itself."""
    text = secret.reveal()
    if text.startswith("whsec_"):
        with suppress(ValueError):
            return base64.b64decode(text.removeprefix("whsec_") + "==")
    return text.encode()


def _log_loss(event: str, cause: str) -> None:
    log.error("A webhook was not delivered.", extra={"fields": {"event": event, "cause": cause}})
