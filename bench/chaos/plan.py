"""The calls of a run. Each follows from the seed and its number alone."""

import random
import re
from dataclasses import dataclass

OUTPUT_CAP = 64
STOP = "HALT"
SHORT_LIVED_TENANTS = 20
CALLS_PER_METERED_USER = 250  # of the whole run, so that some budget is always about to run out
MARK = re.compile(r"~([\w-]+)\.(\w+)\.(\d+)~")

TENANT_SHARES = {"north": 0.3, "south": 0.25, "paced": 0.05, "narrow": 0.05, "metered": 0.15}
TENANT_SHARES |= {"lasting": 0.1, "brief": 0.1}
# The caller's API, and the model. The last three are translated.
_ROUTES = {("chat", "chat"): 40, ("messages", "messages"): 15, ("responses", "chat"): 10, ("embeddings", "vectors"): 5}
_ROUTES |= {("chat", "messages"): 12, ("messages", "chat"): 12, ("gemini", "chat"): 6}
_MANNERS = {"waits": 0.945, "leaves early": 0.025, "leaves midway": 0.025, "stops reading": 0.005}
_QUESTION = "Which of these will still be true once everything else has failed?"


@dataclass(slots=True, frozen=True)
class Call:
    number: int
    tenant: str
    user: str
    api: str
    model: str
    stream: bool
    manner: str
    patience: float  # from 0 to 1: how long a caller that leaves or stops reading stays
    prompt: bool
    meets_stop: bool
    question: int | None  # of a cacheable call. All tenants and users ask the same ones.

    @property
    def mark(self):
        return f"~{self.tenant}.{self.user}.{self.number}~"

    @property
    def path(self):
        if self.api == "gemini":
            action = "streamGenerateContent?alt=sse" if self.stream else "generateContent"
            return f"/v1beta/models/{self.model}:{action}"
        return "/v1/chat/completions" if self.api == "chat" else f"/v1/{self.api}"

    @property
    def headers(self):
        return {
            "authorization": f"Bearer {key_of(self.tenant)}",
            "x-gateway-user": self.user,
            "x-gateway-tags": f"call={self.number}",  # finds the record of a call that got no reply
            **({"x-gateway-prompt": "support"} if self.prompt else {}),
        }

    @property
    def body(self):
        text = f"{_QUESTION} {self.mark if self.question is None else self.question}"
        if self.api == "embeddings":
            return {"model": self.model, "input": text}
        if self.api == "gemini":
            contents = [{"role": "user", "parts": [{"text": text}]}]
            return {"contents": contents, "generationConfig": {"maxOutputTokens": OUTPUT_CAP}}
        body = {"model": self.model, "stream": self.stream}
        if self.question is not None:
            # These fields reach the provider but are no part of the cache key.
            body |= {"metadata": {"user_id": self.mark}} if self.api == "messages" else {"user": self.mark}
            body["temperature"] = 0
        if self.api == "responses":
            return body | {"input": text, "max_output_tokens": OUTPUT_CAP}
        return body | {"messages": [{"role": "user", "content": text}], "max_tokens": OUTPUT_CAP}


@dataclass(frozen=True)
class Plan:
    calls: int
    seed: int

    def call(self, number):
        chance = random.Random(f"{self.seed} {number}")
        tenant, (api, model), manner = (pick(chance, table) for table in (TENANT_SHARES, _ROUTES, _MANNERS))
        user = f"u{chance.randrange(3)}"
        if tenant == "brief":
            tenant = f"brief-{number * SHORT_LIVED_TENANTS // self.calls}"
        elif tenant == "metered":
            latest = number // CALLS_PER_METERED_USER
            # Some come back, to a budget that Redis may have forgotten since.
            user = f"u{chance.randint(0, latest) if chance.random() < 0.15 else latest}"
        generates = api != "embeddings"
        stream = generates and chance.random() < 0.5
        if manner == "stops reading":
            return Call(number, tenant, user, "chat", "chat", True, manner, chance.random(), False, False, None)
        repeats = (api, model) in (("chat", "chat"), ("messages", "messages"), ("responses", "chat"))
        question = chance.randrange(2) if repeats and chance.random() < 0.25 else None
        prompt, meets_stop = generates and chance.random() < 0.2, generates and chance.random() < 0.08
        return Call(number, tenant, user, api, model, stream, manner, chance.random(), prompt, meets_stop, question)


def key_of(tenant):
    return f"gw-chaos-{tenant}-0123456789abcdef"


def pick(chance, weights):
    return chance.choices(list(weights), list(weights.values()))[0]
