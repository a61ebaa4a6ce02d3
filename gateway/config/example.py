"""The example policy that `gateway demo` serves."""

from pathlib import Path

# The variables from which it reads its keys.
TENANT_VARIABLES = {"acme": "DEMO_KEY", "globex": "DEMO_GLOBEX_KEY", "initech": "DEMO_INITECH_KEY"}
OPERATOR_VARIABLE = "DEMO_OPERATOR_KEY"
DEMO_VARIABLES = (*TENANT_VARIABLES.values(), OPERATOR_VARIABLE)


def example_policies() -> Path:
    package = Path(__file__).resolve().parent.parent
    in_wheel = package / "example_policies"
    return in_wheel if in_wheel.is_dir() else package.parent / "policies"
