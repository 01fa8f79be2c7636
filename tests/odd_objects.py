"""Objects that their schemas allow, and that no one would write."""

import copy
import random

from slipway.api.kubeflow import MAX_REPLICAS
from slipway.registry.kinds import DEFINITIONS
from tests.builders import (
    FRAMEWORKS,
    job,
    model,
    mpi_job,
    role,
    runtime,
    service,
    smallest,
    train_job,
    training_runtime,
)

# Python cannot print or compare a value this deep, so it stands as a word until the object is text.
DEEP = "a value nested 1,100 deep"
_TEXTS = (
    "",
    " ",
    "0",
    "-1",
    "9" * 5_000,
    "1e999",
    "²",
    "a" * 20_000,
    "a-" * 5_000,
    "{{.Annotations.a}}" * 200,
    "{}{0}%s$(a)",
    "../..",
    "s3://[",
    "pvc://",
    "(a+)+$",
    "\x1b[2J\n🚢",
)
_QUANTITIES = (0, -1, 0.5, 1e300, "1e999", "9" * 5_000, "many", True, [], [[1]], {"a": None}, DEEP)


def with_deep_values(text, depth=1_100):
    return text.replace(f'"{DEEP}"', "[" * depth + "]" * depth)


def deep_quantity(name="deep"):
    return job("JAXJob", name, Worker=role(resources={"limits": {"cpu": DEEP}}))


def misspelled_mounts(name="mounts", count=3_000):
    volumes = [{"name": f"volume-of-training-data-{number}", "emptyDir": {}} for number in range(count)]
    mounts = [
        {"name": f"volume-of-trainig-data-{number}", "mountPath": f"/{number}"} for number in range(count)
    ]
    return job(name=name, Master=role(volumeMounts=mounts, pod={"volumes": volumes}))


def repeated_annotation(name="echo"):
    return [
        runtime(name, formats=[{"name": "echo"}], container={"args": ["{{.Annotations.a}}"] * 2_000}),
        service(model("echo", runtime=name), name=name, annotations={"a": "x" * 200_000}),
    ]


def sound_objects():
    """A valid object of every kind. Each runtime comes before the workload that uses it."""
    application = {"selector": {}, "componentKinds": [{"group": "kubeflow.org", "kind": "JAXJob"}]}
    fetcher = {"container": {"name": "fetch", "image": "a:1"}, "supportedUriFormats": [{"prefix": "odd://"}]}
    specs = {
        "ClusterTrainingRuntime": training_runtime()["spec"],
        "ClusterServingRuntime": runtime(formats=[{"name": "odd"}])["spec"],
        "ClusterStorageContainer": fetcher,
        "LLMInferenceServiceConfig": {"template": {"containers": [{"name": "main", "image": "a:1"}]}},
        "LLMInferenceService": {"model": {"uri": "hf://a/b"}, "parallelism": {"pipeline": 2}, "worker": {}},
        "InferenceGraph": {
            "nodes": {"root": {"routerType": "Switch", "steps": [{"serviceName": "a", "condition": "b"}]}}
        },
        "Application": application,
        "DataScienceCluster": {"components": {"kserve": {"managementState": "Managed"}}},
    }
    objects = [
        *(smallest(kind, role()) for kind in FRAMEWORKS),
        mpi_job("v2beta1"),
        training_runtime(),
        train_job(numNodes=2),
        runtime(),
        service(model(runtime="mine", storageUri="s3://bucket/model")),
        *(
            {"apiVersion": DEFINITIONS[kind].resource.api_version, "kind": kind, "metadata": {}, "spec": spec}
            for kind, spec in specs.items()
        ),
    ]
    assert {each["kind"] for each in objects} == DEFINITIONS.keys()
    return objects


def odd_objects(seed, most_replicas=MAX_REPLICAS):
    """One of every kind, each with a few fields set to odd values of the right type."""
    chance = random.Random(seed)
    objects = copy.deepcopy(sound_objects())
    for number, manifest in enumerate(objects):
        is_runtime = manifest["kind"].endswith("Runtime")
        manifest["metadata"]["name"] = f"runtime-{seed}" if is_runtime else f"odd-{seed}-{number}"
        if manifest["kind"] == "TrainJob":
            manifest["spec"]["runtimeRef"]["name"] = f"runtime-{seed}"
        elif manifest["kind"] == "InferenceService":
            manifest["spec"]["predictor"]["model"]["runtime"] = f"runtime-{seed}"
        schema = DEFINITIONS[manifest["kind"]].schema()["properties"]["spec"]
        spoiler = Spoiler(chance, most_replicas)
        for _ in range(chance.choice([0, 1, 3] if is_runtime else [1, 2, 4])):
            manifest["spec"] = spoiler.spoiled(manifest["spec"], schema)
    return objects


class Spoiler:
    """Makes values that fit a schema's types, choices and bounds."""

    def __init__(self, chance, most_replicas=MAX_REPLICAS):
        self._chance = chance
        self._most_replicas = most_replicas

    def spoiled(self, value, schema, name=""):
        """`value`, with one field somewhere within it added or replaced."""
        if isinstance(value, list) and value and "items" in schema:
            index = self._chance.randrange(len(value))
            return [*value[:index], self.spoiled(value[index], schema["items"]), *value[index + 1 :]]
        if not isinstance(value, dict) or not (
            schema.get("properties") or schema.get("additionalProperties")
        ):
            return self.made(schema, name)
        fields = schema.get("properties") or dict.fromkeys(value or ["cpu"], schema["additionalProperties"])
        inner = [key for key, item in value.items() if key in fields and isinstance(item, dict | list)]
        if inner and self._chance.random() < 0.8:
            key = self._chance.choice(inner)
            return value | {key: self.spoiled(value[key], fields[key], key)}
        key = self._chance.choice(list(fields))
        return value | {key: self.made(fields[key], key)}

    def made(self, schema, name="", depth=0):
        choice = self._chance.choice
        if "enum" in schema:
            return choice(schema["enum"])
        if schema.get("format") == "quantity":
            return choice(_QUANTITIES)
        if schema.get("x-kubernetes-int-or-string"):
            return choice([0, -1, 2**31 - 1, *_TEXTS])
        match schema["type"]:
            case "boolean":
                return choice([True, False])
            case "integer":
                return self._number(schema, name)
            case "string" if schema.get("format") == "date-time":
                return choice(["0000-01-01T00:00:00Z", "0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59Z"])
            case "string":
                return choice(_TEXTS)
            case "array":
                return [self.made(schema["items"], depth=depth + 1) for _ in range(choice([0, 1, 2]))]
        return self._mapping(schema, depth)

    def _number(self, schema, name):
        highest = schema.get("maximum", 2 ** (63 if schema.get("format") == "int64" else 31) - 1)
        if name in ("replicas", "numNodes", "parallelism") and self._most_replicas < MAX_REPLICAS:
            highest = self._most_replicas
        lowest = schema.get("minimum", -1)
        return self._chance.choice([lowest, max(lowest, 0), max(lowest, 1), highest])

    def _mapping(self, schema, depth):
        if "additionalProperties" in schema:
            key = self._chance.choice(["cpu", "nvidia.com/gpu", "a" * 63])
            return {key: self.made(schema["additionalProperties"], depth=depth + 1)}
        fields = schema.get("properties")
        if not fields:
            return {"anything": self._chance.choice(_QUANTITIES)}
        extra = self._chance.sample(list(fields), min(len(fields), max(0, 3 - depth // 2)))
        keys = [*schema.get("required", ()), *extra]
        return {key: self.made(fields[key], key, depth + 1) for key in keys}
