"""What is wrong with an InferenceGraph's nodes and steps."""

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from slipway.api.inference_graph import NodeSpec, StepSpec
from slipway.errors import FieldPath, Problem, quoted, suggest
from slipway.kube.rules import check_label_name
from slipway.serving.checks.urls import check_http_url
from slipway.traffic.condition_mistakes import ALWAYS, likely_mistake
from slipway.traffic.conditions import ConditionError, check_condition
from slipway.traffic.graph import ROOT, RouterType

# Of a whole graph. Its table has to fit a ConfigMap.
MAX_STEPS = 200
# Nodes that share a node multiply its calls, so a small graph could turn one request into millions.
MAX_CALLS = 200
MAX_DEPTH = 32
_NODES: FieldPath = ("spec", "nodes")


def steps_of(nodes: Mapping[str, NodeSpec]) -> Iterator[tuple[FieldPath, StepSpec]]:
    for name, node in nodes.items():
        yield from (((*_NODES, name, "steps", index), step) for index, step in enumerate(node.steps))


def check_nodes(nodes: Mapping[str, NodeSpec]) -> Iterator[Problem]:
    if max(len(nodes), sum(len(node.steps) for node in nodes.values())) > MAX_STEPS:
        yield Problem(_NODES, f"has more than {MAX_STEPS} nodes or steps", "make it several graphs")
        return
    if ROOT not in nodes:
        yield Problem((*_NODES, ROOT), "is required, since every request begins there", "name a node so")
    for name, node in nodes.items():
        yield from _check_node(node, (*_NODES, name))
    for path, step in steps_of(nodes):
        yield from _check_target(step, path, nodes)
    yield from _check_shape(nodes)


def _ignored(path: FieldPath, cause: str, remedy: str = "remove it") -> Problem:
    return Problem(path, cause, remedy, warning=True)


def _check_node(node: NodeSpec, path: FieldPath) -> Iterator[Problem]:
    if not node.steps:
        yield Problem((*path, "steps"), "is required", "add a step")
        return
    names: set[str] = set()
    if node.router_type == RouterType.ENSEMBLE:
        # A step without a name is known by its index.
        names = {str(index) for index, step in enumerate(node.steps) if not step.name}
    for index, step in enumerate(node.steps):
        step_path = (*path, "steps", index)
        if step.name and step.name in names:
            yield Problem((*step_path, "name"), f"{quoted(step.name)} is used twice", "give each its own")
        names.add(step.name)
        yield from _check_condition(node, index, (*step_path, "condition"))
        yield from _check_input(node, step, step_path)
    yield from _check_weights(node, path)


def _check_target(step: StepSpec, path: FieldPath, nodes: Mapping[str, NodeSpec]) -> Iterator[Problem]:
    targets = {"nodeName": step.node_name, "serviceName": step.service_name, "serviceUrl": step.service_url}
    written = [key for key, value in targets.items() if value]
    if not written:
        yield Problem(path, "calls nothing", "add one of nodeName, serviceName and serviceUrl")
    elif len(written) > 1:
        yield Problem((*path, written[1]), f"is set together with {written[0]}", "keep one")
    elif step.service_name:
        yield from check_label_name(step.service_name, (*path, "serviceName"))
    elif step.service_url:
        yield from check_http_url(step.service_url, (*path, "serviceUrl"))
    elif step.node_name not in nodes:
        cause = f"there is no node named {quoted(step.node_name)}"
        yield Problem((*path, "nodeName"), cause, suggest(step.node_name, nodes))


def _check_condition(node: NodeSpec, index: int, path: FieldPath) -> Iterator[Problem]:
    condition = node.steps[index].condition
    if not condition:
        if node.router_type == RouterType.SWITCH:
            yield _ignored(path, "is missing, so this step is never taken", "for a default, write `[@this]`")
    elif node.router_type in (RouterType.SPLITTER, RouterType.ENSEMBLE):
        yield _ignored(path, "has an effect only in a Switch or a Sequence")
    elif node.router_type == RouterType.SEQUENCE and index == 0:
        cause = "tests the answer of the step before, and there is none"
        yield Problem(path, cause, "to test the request, use a Switch")
    else:
        try:
            check_condition(condition)
        except ConditionError as error:
            yield Problem(path, error.cause, error.remedy)
            return
        is_last = index == len(node.steps) - 1
        if mistake := likely_mistake(condition):
            yield _ignored(path, mistake.cause, mistake.remedy)
        elif node.router_type == RouterType.SWITCH and condition.strip() in ALWAYS and not is_last:
            yield _ignored(path, "always holds, so no later step is taken", "put this step last")


def _check_input(node: NodeSpec, step: StepSpec, path: FieldPath) -> Iterator[Problem]:
    if node.router_type == RouterType.SEQUENCE:
        if step.data not in ("", "$request", "$response"):
            cause = f"{quoted(step.data)} is unknown, so the step gets the node's own input"
            yield _ignored((*path, "data"), cause, "write $request or $response")
        elif step.map_predictions_to_instances and not step.data and step is not node.steps[0]:
            cause = "applies to the node's own input, and not to the answer before"
            yield _ignored((*path, "mapPredictionsToInstances"), cause, "add `data: $response`")
        return
    if step.data not in ("", "$request"):
        yield _ignored((*path, "data"), "has an effect only in a Sequence")
    if step.map_predictions_to_instances:
        yield _ignored((*path, "mapPredictionsToInstances"), "has an effect only in a Sequence")


def _check_weights(node: NodeSpec, path: FieldPath) -> Iterator[Problem]:
    is_splitter = node.router_type == RouterType.SPLITTER
    for index, step in enumerate(node.steps):
        where = (*path, "steps", index, "weight")
        if step.weight is None:
            if is_splitter:
                yield Problem(where, "is required in a Splitter", "give this step's share of 100")
        elif not is_splitter:
            yield _ignored(where, "has an effect only in a Splitter")
        elif step.weight < 0:
            yield Problem(where, "is negative", "use 0 to 100")
    weights = [step.weight for step in node.steps if step.weight is not None]
    if is_splitter and len(weights) == len(node.steps) and sum(weights) != 100:
        yield Problem((*path, "steps"), f"has weights that add up to {sum(weights)}", "make that 100")


def _check_shape(nodes: Mapping[str, NodeSpec]) -> Iterator[Problem]:
    """Find cycles, nodes that no request reaches, and graphs in which a request would do too much."""
    called = {
        name: [step.node_name for step in node.steps if step.node_name in nodes]
        for name, node in nodes.items()
    }
    try:
        innermost_first = list(TopologicalSorter(called).static_order())
    except CycleError as error:
        yield _cycle(nodes, error.args[1][::-1])
        return
    if ROOT not in nodes:
        return

    reached = {ROOT}
    for name in reversed(innermost_first):
        if name in reached:
            reached.update(called[name])
        else:
            yield _ignored((*_NODES, name), "is never reached from root", "name it in a step, or remove it")

    calls: dict[str, int] = {}
    depths: dict[str, int] = {}
    for name in innermost_first:
        of_steps = [calls.get(step.node_name, 1) for step in nodes[name].steps]
        takes_one_step = nodes[name].router_type in (RouterType.SPLITTER, RouterType.SWITCH)
        calls[name] = max(of_steps, default=0) if takes_one_step else sum(of_steps)
        depths[name] = 1 + max((depths[inner] for inner in called[name]), default=0)
    if calls[ROOT] > MAX_CALLS:
        yield Problem(_NODES, f"would make more than {MAX_CALLS} calls for one request", "use fewer steps")
    if depths[ROOT] > MAX_DEPTH:
        yield Problem(_NODES, f"has nodes more than {MAX_DEPTH} deep", "put more steps in one Sequence")


def _cycle(nodes: Mapping[str, NodeSpec], names: list[str]) -> Problem:
    """`names` begins and ends with the same node, and each calls the next."""
    last = names[-2]
    index = [step.node_name for step in nodes[last].steps].index(names[-1])
    cause = f"closes a cycle, so a request would never end: {' -> '.join(map(quoted, names))}"
    return Problem((*_NODES, last, "steps", index, "nodeName"), cause, "remove one of these steps")
