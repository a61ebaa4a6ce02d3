import json

import pytest

from gateway.config.policy import Provider
from gateway.upstream.failures import Recovery, from_status

PROVIDER = Provider("p", "compatible", "http://127.0.0.1", frozenset())


def classified(status, body, headers=None):
    return from_status(PROVIDER, status, headers or {}, json.dumps(body).encode(), None, sent_stops=True, secrets=())


def google(status, word, message="No.", **details):
    listed = [{"@type": f"type.googleapis.com/google.rpc.{kind}", **fields} for kind, fields in details.items()]
    return classified(status, [{"error": {"code": status, "message": message, "status": word, "details": listed}}])


@pytest.mark.parametrize(
    ("status", "name", "message", "recovery"),
    [
        (429, "ThrottlingException", "Slow down.", Recovery.RETRY),
        (429, "ModelNotReadyException", "Later.", Recovery.RETRY),
        (408, "ModelTimeoutException", "Slow.", Recovery.RETRY),
        (424, "ModelStreamErrorException", "Broke.", Recovery.RETRY),
        (424, "ModelErrorException", "Broke.", Recovery.ELSEWHERE),
        (400, "ServiceQuotaExceededException", "Quota.", Recovery.ELSEWHERE),
        (404, "ResourceNotFoundException", "Retired.", Recovery.ELSEWHERE),
        (400, "ValidationException", "Malformed.", Recovery.NONE),
        (400, "ValidationException", "Input is too long for requested model.", Recovery.LARGER_WINDOW),
        (400, "ValidationException", "This model doesn't support the stopSequences field.", Recovery.WITHOUT_STOPS),
    ],
)
def test_bedrock_names_its_errors_in_a_header(status, name, message, recovery):
    failure = classified(status, {"message": message}, {"x-amzn-errortype": f"{name}:http://internal.invalid/x/"})
    assert (failure.recovery, failure.code, failure.error.status, failure.error.message) == (
        recovery,
        name,
        status,
        message,
    )


@pytest.mark.parametrize(
    ("period", "recovery", "delay", "health"),
    [("Minute", Recovery.RETRY, 38, "throttled"), ("Day", Recovery.ELSEWHERE, None, "exhausted")],
)
def test_only_a_quota_per_minute_is_worth_waiting_for(period, recovery, delay, health):
    quota = {"violations": [{"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel"}]}
    failure = google(429, "RESOURCE_EXHAUSTED", QuotaFailure=quota, RetryInfo={"retryDelay": "38s"})
    assert (failure.recovery, failure.error.retry_after, failure.health) == (recovery, delay, health)


def test_a_bad_credential_is_the_gateways_fault_under_any_status():
    for failure in (
        google(400, "INVALID_ARGUMENT", ErrorInfo={"reason": "API_KEY_INVALID"}),
        google(400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
        classified(403, {"message": "Expired."}, {"x-amzn-errortype": "ExpiredTokenException"}),
    ):
        assert (failure.error.code, failure.recovery, failure.health) == (
            "provider_auth",
            Recovery.ELSEWHERE,
            "unreachable",
        )
    assert google(400, "INVALID_ARGUMENT", "Unknown name 'API key not valid'").recovery is Recovery.NONE


def test_an_overflow_is_a_400_that_is_not_repeated():
    for failure in (
        classified(500, {"error": {"code": 500, "message": "Too much.", "type": "exceed_context_size_error"}}),
        google(400, "INVALID_ARGUMENT", "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
    ):
        assert (failure.error.status, failure.recovery, failure.health) == (400, Recovery.LARGER_WINDOW, "neutral")
