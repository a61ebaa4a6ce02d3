"""Small policies for the tests to vary."""

import yaml

KEY = "gw-0123456789abcdef0123456789abcdef"
LOCAL = {"kind": "compatible", "base_url": "http://127.0.0.1:9/v1"}


def policy_text(provider=None, target=None, model=None, tenant=None, **top):
    """Return a policy with a provider `p`, a model `m` and a tenant `acme`. A value of None leaves its key out."""

    def merged(base, changes):
        return {name: value for name, value in (base | (changes or {})).items() if value is not None}

    sections = {
        "providers": {"p": merged(LOCAL, provider)},
        "models": {"m": merged({"targets": [merged({"provider": "p", "price": "free"}, target)]}, model)},
        "tenants": {"acme": merged({"keys": [KEY]}, tenant)},
    }
    return yaml.safe_dump(merged(sections, top), sort_keys=False, allow_unicode=True)


def with_tenant(lines):
    """Return a policy whose tenant has these raw lines, starting at line 7. They need not be valid YAML."""
    return (
        "providers:\n  p: {kind: simulated}\nmodels:\n  m: {targets: [{provider: p, price: free}]}\n"
        f"tenants:\n  acme:\n{lines}\n"
    )
