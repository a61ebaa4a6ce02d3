"""Each scene makes calls, says what it saw, and raises Surprise if that was not the plan."""

from gateway.demo.scenes import budget, burst, cache, outage, rollback, tenants

SCENES = (
    ("Who spent what", tenants.play),
    ("A burst is paced", burst.play),
    ("A provider fails", outage.play),
    ("The cache answers", cache.play),
    ("A budget runs out", budget.play),
    ("A bad prompt is rolled back", rollback.play),
)
