import asyncio
from dataclasses import replace
from types import SimpleNamespace

from gateway.config.policy import Tenant
from gateway.control import gauges
from gateway.pipeline.rollouts import Rollouts
from gateway.telemetry.catalogue import BUDGET_SPENT
from gateway.telemetry.metrics import Metrics
from tests.state.bank import Bank, budget
from tests.state.world import World
from tests.support.virtual_time import VirtualLoop

TENANTS = 1000
SECONDS_A_READING = 0.005


class SlowLedger:
    """Answers one reading at a time. Tenant number n has spent n."""

    def __init__(self):
        self.waiting = self.longest_line = 0
        self._turn = asyncio.Lock()

    async def spent(self, tenant, *_):
        self.waiting += 1
        self.longest_line = max(self.longest_line, self.waiting)
        async with self._turn:
            await asyncio.sleep(SECONDS_A_READING)
        self.waiting -= 1
        return int(tenant)


async def scraper_of(ledger):
    bank, tenants = Bank(World(None)), {}
    bank.configure()
    for name in map(str, range(TENANTS)):
        tenants[name] = Tenant(name, budgets=(budget(10**9, tenant=name), budget(9, tenant=name, each="user")))
    policy = bank.world.policy = replace(bank.world.policy, tenants=tenants)
    traffic, metrics = await bank.add_worker(ledger), Metrics(policy, "run")
    runtime = SimpleNamespace(policy=policy, traffic=traffic, rollouts=Rollouts())

    async def scrape():
        series = (await gauges.shared_gauges(runtime, metrics))[BUDGET_SPENT]
        return sorted((int(key.partition("\0")[0]), spent) for key, spent in series.items())

    return scrape


def test_first_scrapes_of_many_budgets_leave_the_ledger_free_for_calls_and_a_later_one_is_whole():
    async def scenario():
        ledger = SlowLedger()
        scrape = await scraper_of(ledger)
        first, beside_it = await asyncio.gather(scrape(), scrape())
        assert 0 < len(first) < TENANTS and beside_it == first
        await asyncio.sleep(TENANTS * SECONDS_A_READING)
        assert await scrape() == [(number, number) for number in range(TENANTS)]
        assert ledger.longest_line <= 100

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(scenario())
