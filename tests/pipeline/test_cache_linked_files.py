import pytest

from tests.pipeline.test_cache import cached

WEBCAM = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "https://door.invalid/now.jpg"}}]}]


@pytest.mark.parametrize(
    ("sources", "outcome"),
    [
        ([], ("bypass", "file_url", 2)),
        ([{"id": "door"}], ("bypass", "file_url", 2)),
        ([{"id": "door", "version": 7}], ("hit", None, 1)),
    ],
)
async def test_an_answer_about_a_linked_file_is_reused_only_under_a_version(rig, sources, outcome):
    gateway = rig(cached())
    for _ in range(2):
        headers = (await gateway.call(messages=WEBCAM, temperature=0, gateway={"sources": sources})).reply_headers
    assert (headers["x-gateway-cache"], headers.get("x-gateway-cache-reason"), len(gateway.heard)) == outcome
