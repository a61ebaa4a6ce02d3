"""The demo's scenes, one in each module. `SCENES` lists their titles in the order in which they are played.

A scene's `play` makes calls and says what it sees. It raises `SceneFailed` if that is not what it expected.
"""

from gateway.demo.scenes import budget, burst, cache, outage, rollback, tenants

SCENES = (
    ("Who spent what", tenants.play),
    ("A burst is paced", burst.play),
    ("A provider fails", outage.play),
    ("The cache answers", cache.play),
    ("A budget runs out", budget.play),
    ("A bad prompt is rolled back", rollback.play),
)
