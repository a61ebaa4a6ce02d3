"""Who is signed in.

The cookie is a random token. The ledger has its hash, and a seal made from the token and the hash of the operator's
key. So neither the ledger nor the policy yields a cookie, and a session counts only while the policy has that key.
Once the key has left the policy, `SessionRevocations` ends its sessions for good.
"""

import asyncio
import hashlib
import hmac
import secrets
from contextlib import suppress

from gateway.config.policy import Key, Operator
from gateway.ledger import sessions as stored
from gateway.ledger.errors import LedgerUnavailable
from gateway.ledger.session_revocations import console_operator, holder_of
from gateway.ledger.sessions import LIFETIME, StoredSession
from gateway.pipeline.runtime import Runtime

COOKIE = "gateway_session"
_LOOK_UP_TIME = 2.0
_TRUSTED_IN_AN_OUTAGE = 900.0
_MOST_REMEMBERED = 1000


def csrf_token(token: str) -> str:
    return _signed(token, b"form")


def is_valid_csrf_token(token: str, given: str) -> bool:
    return hmac.compare_digest(csrf_token(token).encode(), given.encode())


class SessionStore:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        # With when each was last seen in the ledger. The providers' page matters most when other things are down.
        self._seen: dict[str, tuple[StoredSession, float]] = {}

    async def begin(self, key: Key) -> str:
        token, now = secrets.token_urlsafe(32), self._runtime.clock.wall()
        session = StoredSession(await asyncio.to_thread(holder_of, key), _signed(token, key.digest), now + LIFETIME)
        await self._runtime.ledger.write(lambda db: stored.add(db, _digest(token), session, now))
        return token

    async def end(self, token: str) -> None:
        self._seen.pop(_digest(token), None)
        await self._runtime.ledger.write(lambda db: stored.remove(db, _digest(token)))

    async def find_operator(self, token: str) -> Operator | None:
        """As the policy has it now, so a change of role holds at once."""
        now = self._runtime.clock.wall()
        if not token or not (session := await self._find(_digest(token), now)) or now >= session.expires_at:
            return None
        is_revoked = await self._runtime.session_revocations.has_ended(session)
        for key in () if is_revoked else self._runtime.policy.keys.values():
            if (operator := console_operator(key, now)) and hmac.compare_digest(
                _signed(token, key.digest), session.seal
            ):
                return operator
        with suppress(LedgerUnavailable):
            await self.end(token)
        return None

    async def _find(self, digest: str, now: float) -> StoredSession | None:
        try:
            session = await self._runtime.ledger.read(lambda db: stored.find(db, digest), _LOOK_UP_TIME)
        except LedgerUnavailable:
            if (seen := self._seen.get(digest)) and now - seen[1] < _TRUSTED_IN_AN_OUTAGE:
                return seen[0]
            raise
        self._seen.pop(digest, None)
        if session:
            self._seen[digest] = session, now
            if len(self._seen) > _MOST_REMEMBERED:
                del self._seen[next(iter(self._seen))]
        return session


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _signed(token: str, message: bytes) -> str:
    return hmac.new(token.encode(), message, "sha256").hexdigest()
