"""The policy under test. Each reload brings its next generation."""

from decimal import Decimal

from bench.chaos.plan import SHORT_LIVED_TENANTS, STOP, TENANT_SHARES, key_of
from tests.support.policies import ADMIN_KEY

PRICE = {"input": 2, "output": 10}
TOTAL_TIMEOUT = 3
AMPLE_TENANT = "north"
_USUAL_COST = Decimal("0.0005")


def cost_of(input_tokens, output_tokens):
    return Decimal(input_tokens * PRICE["input"] + output_tokens * PRICE["output"]) / 1_000_000


def budgets_for(plan):
    """By tenant. Each is too small for the calls that it will get."""

    def enough_for(calls):
        return {"limit": str(_USUAL_COST * max(4, int(calls))), "per": "month"}

    brief = enough_for(plan.calls * TENANT_SHARES["brief"] / SHORT_LIVED_TENANTS * 0.6)
    return {
        "metered": enough_for(16) | {"each": "user"},
        "lasting": enough_for(plan.calls * TENANT_SHARES["lasting"] * 0.75),
        **{f"brief-{number}": brief for number in range(SHORT_LIVED_TENANTS)},
    }


def policy_for(plan, provider_url, state, ledger, generation):
    odd = generation % 2
    ample = [{"limit": 1_000_000, "per": "month"}]
    tenants = {
        AMPLE_TENANT: {"budgets": ample, "limits": {"concurrency": 200, "tpm": 100_000_000}},
        "south": {"budgets": ample if odd else [], "user_limits": {"concurrency": 40}},
        "paced": {"limits": {"rpm": 180 + 60 * odd, "burst": "1s"}},
        "narrow": {"limits": {"concurrency": 2 + odd}},
        **{tenant: {"budgets": [budget]} for tenant, budget in budgets_for(plan).items()},
    }
    kinds = {"first": "openai", "second": "openai", "third": "anthropic"}
    providers = {
        name: {
            "kind": kind,
            "base_url": f"{provider_url}/{name}" + ("/v1" if kind == "openai" else ""),
            "api_key": "sk-chaos-0123456789",
            "limits": {"concurrency": 150 + odd},
        }
        for name, kind in kinds.items()
    }
    generating = {"stop": [STOP], "cache": {"ttl": "5s"}}
    versions = {"1.0.0": {"system": "Be kind."}, "1.1.0": {"system": "Be brief."}}
    rollout = [{"version": "1.1.0", "percent": 10 + 40 * odd}, {"version": "1.0.0", "percent": 90 - 40 * odd}]
    return {
        "state": state,
        "ledger": ledger,
        "operators": {"admin": {"key": ADMIN_KEY, "role": "admin"}},
        "providers": providers,
        "models": {
            "chat": _model("first", "second") | generating,
            "messages": _model("third") | generating,
            "vectors": _model("first", "second"),
        },
        "prompts": {"support": {"versions": versions, "rollout": rollout}},
        "tenants": {name: {"keys": [key_of(name)], **settings} for name, settings in tenants.items()},
    }


def _model(*providers):
    return {
        "targets": [{"provider": name, "model": "upstream", "price": dict(PRICE)} for name in providers],
        "max_wait": "500ms",
        "retry": {"attempts": 3, "base": "20ms", "cap": "200ms"},
        "timeouts": {"first_token": "1s", "idle": "1s", "attempt": "1s", "total": f"{TOTAL_TIMEOUT}s"},
        "circuit": {"failures": 5, "probe_every": "200ms"},
    }
