"""The example policy that `gateway demo` serves."""

from pathlib import Path

DEMO_VARIABLES = ("DEMO_KEY", "DEMO_OPERATOR_KEY")


def example_policies() -> Path:
    package = Path(__file__).resolve().parent.parent
    in_wheel = package / "example_policies"
    return in_wheel if in_wheel.is_dir() else package.parent / "policies"
