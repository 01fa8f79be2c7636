"""One pass of the serving planner, and the parts of what it wants."""

from slipway.api.objects import DEPLOYMENT
from tests.unit.world import World


def planned(manifest, *others, **settings):
    world = World(manifest, **settings)
    world.others = others
    world.step()
    return world


def template(manifest, *others, role="predictor"):
    world = planned(manifest, *others)
    assert world.children[DEPLOYMENT], world.message
    return world.children[DEPLOYMENT][f"model-{role}"]["spec"]["template"]


def server(manifest, *others):
    return template(manifest, *others)["spec"]["containers"][0]
