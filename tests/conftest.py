import os

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

# Nothing in a test may look for real credentials or go through a proxy.
for name in list(os.environ):
    if name.upper().endswith(("_PROXY", "_API_KEY", "_AUTH_TOKEN")) or name.startswith(("GATEWAY_", "AWS_", "AZURE_")):
        del os.environ[name]
# Every process that a test starts would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}

settings.register_profile("steady", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("steady")
# Hypothesis mixes in the constants of whichever of our modules are imported, so its examples would depend on the tests
# that ran before. It has no setting for this.
pytest.MonkeyPatch().setattr(providers, "is_local_module_file", lambda _: False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _strict_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _strict_in_ci((yield))


def _strict_in_ci(report):
    """CI installs every program that tests need, so a skip there means that something went unchecked."""
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    return report
