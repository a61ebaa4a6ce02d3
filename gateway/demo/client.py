"""The story's only way to the gateway: its public routes, with the demo's keys."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import httpx

from gateway.config.starter import OPERATOR_VARIABLE, TENANT_VARIABLES

T = TypeVar("T")

_LOOK_EVERY = 0.25
_PATIENCE = 10.0


class SceneFailed(Exception):
    """A scene did not go as planned. The text says what happened instead."""


class GatewayStopping(Exception):
    """The gateway is shutting down."""


@dataclass(frozen=True, slots=True)
class DemoReply:
    tenant: str
    status: int
    headers: Mapping[str, str]
    message: str  # of an error

    @property
    def ok(self) -> bool:
        return self.status == 200

    def header(self, name: str) -> str:
        return self.headers.get(f"x-gateway-{name}", "")

    def __str__(self) -> str:
        return " ".join(filter(None, (str(self.status), self.header("error")))) + f": {self.message}"


class DemoClient:
    def __init__(self, http: httpx.AsyncClient, keys: Mapping[str, str]) -> None:
        self._http = http
        self._keys = keys
        self.answered = 0

    async def chat(self, tenant: str, model: str, text: str, options: Mapping[str, Any], **fields: Any) -> DemoReply:
        messages = [{"role": "user", "content": text}]
        body = {"model": model, "messages": messages, "max_tokens": 100, "gateway": options, **fields}
        response = await self._http.post("/v1/chat/completions", json=body, headers=self._as(tenant))
        reply = DemoReply(
            tenant, response.status_code, response.headers, "" if response.is_success else _message(response)
        )
        if reply.header("error") == "draining":
            raise GatewayStopping
        self.answered += reply.ok
        return reply

    async def get(self, path: str, tenant: str | None = None) -> Any:
        """As the tenant, or else as the operator."""
        response = await self._http.get(path, headers=self._as(tenant))
        if not response.is_success:
            raise SceneFailed(f"GET {path} got {response.status_code}: {_message(response)}")
        return response.json()

    async def records(self, replies: list[DemoReply]) -> list[Any]:
        return [await self._record(reply) for reply in replies]

    async def watch_for_shutdown(self) -> None:
        """Raises Stopping, so that the story hangs up and the gateway has no calls of its to wait for."""
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            try:
                response = await self._http.get("/readyz")
            except httpx.TransportError:
                continue  # A scene will meet the same trouble, and say so.
            if not response.is_success:
                raise GatewayStopping

    async def _record(self, reply: DemoReply) -> Any:
        path = f"/gateway/requests/{reply.header('request-id')}"

        async def find() -> Any:
            response = await self._http.get(path, headers=self._as(reply.tenant))
            return response.json() if response.is_success else None

        return await soon(find) or await self.get(path, reply.tenant)

    def _as(self, tenant: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {self._keys[TENANT_VARIABLES[tenant] if tenant else OPERATOR_VARIABLE]}"}


async def soon(look: Callable[[], Awaitable[T]]) -> T:
    """Looks until there is something to see, since reports trail the calls. Else gives the last look."""
    now = asyncio.get_running_loop().time
    deadline = now() + _PATIENCE
    while not (seen := await look()) and now() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(_LOOK_EVERY)
    return seen


def all_answered(replies: list[DemoReply]) -> list[DemoReply]:
    if failed := [reply for reply in replies if not reply.ok]:
        raise SceneFailed(f"{len(failed)} of {len(replies)} calls failed, the first with {failed[0]}")
    return replies


def _message(response: httpx.Response) -> str:
    try:
        return str(response.json()["error"]["message"])
    except (ValueError, LookupError, TypeError):
        return response.text[:200]
