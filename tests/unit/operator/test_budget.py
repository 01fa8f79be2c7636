import asyncio
import time
from contextlib import suppress

import pytest

from slipway.operator.budget import OverBudgetError, PlanningBudget


def work_for(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        with suppress(Exception):
            sum(range(1_000))


def test_a_plan_is_ended_at_the_limit_though_it_catches_every_exception(monkeypatch):
    monkeypatch.setattr("slipway.operator.budget.MAX_PLAN_SECONDS", 0.05)
    with pytest.raises(OverBudgetError), PlanningBudget().planning("team"):
        work_for(5)


def test_the_limit_ends_with_the_plan(monkeypatch):
    monkeypatch.setattr("slipway.operator.budget.MAX_PLAN_SECONDS", 0.05)
    with PlanningBudget().planning("team"):
        pass
    work_for(0.15)


async def test_another_namespace_goes_ahead_of_one_whose_plans_are_slow():
    budget = PlanningBudget()
    order = []

    async def plan(namespace, seconds):
        await budget.wait_until_free(namespace)
        with budget.planning(namespace):
            work_for(seconds)
        order.append(namespace)

    await asyncio.gather(*(plan("slow", 0.1) for _ in range(3)), plan("quick", 0))
    assert order.index("quick") < 3
