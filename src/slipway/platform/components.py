"""What each component of the operator consists of. registry/components.py adds the rights that it needs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slipway.api.kserve import CLUSTER_RUNTIME, INFERENCE_SERVICE, OPENSHIFT_TEMPLATE
from slipway.api.platform import APPLICATION, DATA_SCIENCE_CLUSTER
from slipway.api.trainer import CLUSTER_TRAINING_RUNTIME, TRAIN_JOB
from slipway.kube.objects import CONFIG_MAP, Resource


class OperatorComponent(NamedTuple):
    """A part of the operator that can be installed, or left out, by itself."""

    # Every kind of this API group in registry/kinds.py belongs to the component.
    api_group: str
    # The kinds of which the operator itself creates objects for it, such as the built-in runtimes.
    supplies: Sequence[Resource] = ()
    # If a DataScienceCluster can switch it off, the name of its condition there, without "Ready".
    condition_name: str = ""


# Under the names that a DataScienceCluster gives them.
OPERATOR_COMPONENTS: Mapping[str, OperatorComponent] = {
    "trainingoperator": OperatorComponent("kubeflow.org", condition_name="TrainingOperator"),
    "trainer": OperatorComponent(
        TRAIN_JOB.group, [CLUSTER_TRAINING_RUNTIME, CONFIG_MAP], condition_name="Trainer"
    ),
    "kserve": OperatorComponent(
        INFERENCE_SERVICE.group, [CLUSTER_RUNTIME, OPENSHIFT_TEMPLATE], condition_name="Kserve"
    ),
    "application": OperatorComponent(APPLICATION.group, [APPLICATION]),
    "datasciencecluster": OperatorComponent(DATA_SCIENCE_CLUSTER.group),
}

# The components that a DataScienceCluster can switch, each with the name of its condition.
SWITCHABLE: Mapping[str, str] = {
    name: component.condition_name
    for name, component in OPERATOR_COMPONENTS.items()
    if component.condition_name
}
