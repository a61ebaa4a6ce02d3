"""The HTTP client through which the scenes use the gateway's public routes, with the demo's keys."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import httpx

from gateway.config.starter import OPERATOR_VARIABLE, TENANT_VARIABLES

T = TypeVar("T")

_POLL_INTERVAL = 0.25
_POLL_TIMEOUT = 10.0


class SceneFailed(Exception):
    """A scene did not go as planned. The text says what happened instead."""


class GatewayStopping(Exception):
    """The gateway is shutting down."""


@dataclass(frozen=True, slots=True)
class DemoReply:
    """The status and headers of a reply to a chat call. The answer's text is of no interest."""

    tenant: str
    status: int
    headers: Mapping[str, str]
    message: str  # the error's message, or empty

    @property
    def ok(self) -> bool:
        return self.status == 200

    def header(self, name: str) -> str:
        return self.headers.get(f"x-gateway-{name}", "")

    def __str__(self) -> str:
        return " ".join(filter(None, (str(self.status), self.header("error")))) + f": {self.message}"


class DemoClient:
    """Calls the gateway as one of the example's tenants, or as its operator."""

    def __init__(self, http: httpx.AsyncClient, keys: Mapping[str, str]) -> None:
        self._http = http
        self._keys = keys
        self.answered = 0

    async def chat(self, tenant: str, model: str, text: str, options: Mapping[str, Any], **fields: Any) -> DemoReply:
        messages = [{"role": "user", "content": text}]
        body = {"model": model, "messages": messages, "max_tokens": 100, "gateway": options, **fields}
        response = await self._http.post("/v1/chat/completions", json=body, headers=self._auth_headers(tenant))
        message = "" if response.is_success else _error_message(response)
        reply = DemoReply(tenant, response.status_code, response.headers, message)
        if reply.header("error") == "draining":
            raise GatewayStopping
        self.answered += reply.ok
        return reply

    async def get(self, path: str, tenant: str | None = None) -> Any:
        """Return the JSON at `path`, fetched with the tenant's key, or with the operator's if there is no tenant."""
        response = await self._http.get(path, headers=self._auth_headers(tenant))
        if not response.is_success:
            raise SceneFailed(f"GET {path} got {response.status_code}: {_error_message(response)}")
        return response.json()

    async def records(self, replies: list[DemoReply]) -> list[Any]:
        """Return the ledger's record of each call, waiting for those that are not written yet."""
        return [await self._record(reply) for reply in replies]

    async def watch_for_shutdown(self) -> None:
        """Raise `GatewayStopping` once the gateway drains, so that it need not wait for the scenes' calls."""
        while True:
            await asyncio.sleep(_POLL_INTERVAL)
            try:
                response = await self._http.get("/readyz")
            except httpx.TransportError:
                continue  # A scene will meet the same trouble, and say so.
            if not response.is_success:
                raise GatewayStopping

    async def _record(self, reply: DemoReply) -> Any:
        path = f"/gateway/requests/{reply.header('request-id')}"

        async def find() -> Any:
            response = await self._http.get(path, headers=self._auth_headers(reply.tenant))
            return response.json() if response.is_success else None

        return await poll_until(find) or await self.get(path, reply.tenant)

    def _auth_headers(self, tenant: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {self._keys[TENANT_VARIABLES[tenant] if tenant else OPERATOR_VARIABLE]}"}


async def poll_until(check: Callable[[], Awaitable[T]]) -> T:
    """Call `check` until its result is truthy or the time is up, and return the last result.

    The scenes need this because records and reports lag a little behind the calls.
    """
    now = asyncio.get_running_loop().time
    deadline = now() + _POLL_TIMEOUT
    while not (result := await check()) and now() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(_POLL_INTERVAL)
    return result


def require_answered(replies: list[DemoReply]) -> list[DemoReply]:
    """Return the replies if all are successful, and fail the scene otherwise."""
    if failed := [reply for reply in replies if not reply.ok]:
        raise SceneFailed(f"{len(failed)} of {len(replies)} calls failed, the first with {failed[0]}")
    return replies


def _error_message(response: httpx.Response) -> str:
    try:
        return str(response.json()["error"]["message"])
    except (ValueError, LookupError, TypeError):
        return response.text[:200]
