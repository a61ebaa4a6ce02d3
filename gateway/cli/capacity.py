"""How many calls a minute each model's output cap leaves under the token limits that reserve it."""

from collections.abc import Iterator

from gateway.config.policy import Limits, Model, Policy


def capacity_lines(policy: Policy) -> Iterator[str]:
    for model in (*policy.models.values(), *(model for _, model in policy.patterns)):
        if not (limits := list(_reserving_limits(policy, model))) or not _generates(model):
            continue
        if (cap := model.max_output_tokens or model.default_output_tokens) is None:
            continue
        which = "max_output_tokens" if model.max_output_tokens else "default_output_tokens, where it is sent,"
        for owner, tokens in limits:
            yield (
                f"{model.name}: {which} of {cap:,} leaves at most {tokens // cap:,} calls a minute "
                f"under the {tokens:,} tokens a minute of {owner}, before any input."
            )


def _reserving_limits(policy: Policy, model: Model) -> Iterator[tuple[str, int]]:
    """The tightest of each target's, and the tightest of any tenant's. Other providers count only what is used."""
    for target in model.targets:
        if target.provider.token_counting == "reserved":
            name = target.provider.name
            yield from _tightest({f"provider {name}": target.provider.limits, f"its target at {name}": target.limits})
    tenants = [tenant for tenant in policy.tenants.values() if tenant.may_use(model, model.name)]
    yield from _tightest(
        {f"tenant {tenant.name}": tenant.limits for tenant in tenants}
        | {f"each user of {tenant.name}": tenant.user_limits for tenant in tenants}
    )


def _tightest(limits: dict[str, Limits]) -> list[tuple[str, int]]:
    found = [(owner, tokens) for owner, limit in limits.items() for tokens in (limit.tpm, limit.output_tpm) if tokens]
    return sorted(found, key=lambda pair: pair[1])[:1]


def _generates(model: Model) -> bool:
    """The policy does not say which models are for embeddings, but their names do."""
    return bool(model.max_output_tokens) or not all("embed" in (t.model or model.name) for t in model.targets)
