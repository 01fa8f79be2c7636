"""What real Helm and Kustomize make of deploy/."""

import json
import shutil

import pytest

from slipway import __version__
from slipway.cli.arguments import build_parser
from slipway.install import model, values
from slipway.install.deletion_guard import BINDING, POLICY
from slipway.install.names import title
from slipway.install.template import HelmRelease
from tests.harness import CHECKOUT
from tests.harness.commands import run
from tests.harness.packagers import parse

EVERY_VALUE = {
    "image": {"repository": "host.example:5000/me/slipway", "tag": "7", "pullPolicy": "Always"},
    "mirror": "mirror.example/ml",
    "imagePullSecrets": [{"name": "pull"}],
    "runtimeImages": {"vllm-cuda-image": "mine:1", "tgis-image": "mine:2"},
    "components": {"datasciencecluster": False, "dashboard": True},
    "watchNamespace": "123",
    "optionalRoles": {"adoption": True},
    "userRoles": False,
    "jobSetDefinition": False,
    "sdkNamespace": False,
    "allowManifestsFrom": ["https://a.example/?x=1&y=2", "https://b.example/"],
    "extraArgs": ["--ingress-domain=models.example"],
    "dashboardArgs": ["--profile-namespace=profiles"],
    "monitoring": {"podMonitor": True, "alerts": True, "grafana": True, "labels": {"release": "true"}},
    "replicas": 2,
    "resources": {"limits": {"memory": "1Gi"}},
    "podLabels": {"team": "no"},
    "podAnnotations": {"note": "two\nlines"},
    "nodeSelector": {"pool": "system"},
    "tolerations": [{"operator": "Exists"}],
    "affinity": {"nodeAffinity": {}},
    "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone"}],
    "priorityClassName": "high",
}


def by_title(objects):
    for each in objects:
        # Kustomize does not know that these have no namespace. The server ignores the one that it adds.
        if each["kind"] in (POLICY.kind, BINDING.kind):
            each["metadata"].pop("namespace", None)
    return {title(each): each for each in objects if each["kind"] != "Namespace"}


def operator(objects):
    (deployment,) = (
        each for each in objects if each["kind"] == "Deployment" and "dashboard" not in title(each)
    )
    return deployment["spec"]["template"]["spec"]["containers"][0]


def as_started(container):
    """The operator's own reading of its command line, after the kubelet has expanded the variables."""
    words = "\n".join([*container["command"][1:], *container["args"]])
    for variable in container["env"]:
        words = words.replace(f"$({variable['name']})", variable["value"])
    return build_parser().parse_args(["operator", *words.splitlines()])


def granted(role):
    return {resource for rule in role["rules"] for resource in rule["resources"]}


def test_the_chart_the_base_the_file_and_the_command_agree(packagers):
    printed = parse(run("slipway", "manifests").stdout)
    assert parse((CHECKOUT / "deploy/slipway.yaml").read_text()) == printed
    assert sorted(packagers.build(packagers.kustomize / "base"), key=title) == sorted(printed, key=title)
    assert by_title(packagers.template()) == by_title(printed)


@pytest.mark.slow
def test_the_monitoring_component_agrees_with_the_chart(packagers, tmp_path):
    built = packagers.build(packagers.overlay(tmp_path, "base", ("components/monitoring",)))
    flags = (f"--set=monitoring.{name}=true" for name in ("podMonitor", "alerts", "grafana"))
    assert by_title(built) == by_title(packagers.template(*flags))
    assert "PrometheusRule slipway-system/slipway" in by_title(built)


@pytest.mark.slow
@pytest.mark.parametrize(("below", "namespace"), [("kubeflow", "kubeflow"), ("rhoai", "opendatahub")])
def test_components_follow_the_operator_into_an_overlay(packagers, tmp_path, below, namespace):
    names = {each.name for each in (packagers.kustomize / "components").iterdir()} - {"mirror"}
    components = tuple(f"components/{name}" for name in sorted(names))
    built = packagers.build(packagers.overlay(tmp_path, f"overlays/{below}", components))
    placed = [it for each in built for it in (each["metadata"], *each.get("subjects", ()))]
    assert {each.get("namespace") for each in placed} == {None, namespace}
    # With two monitors, every sum would count the operator twice.
    monitors = {each["metadata"]["name"]: each["spec"] for each in built if each["kind"] == "PodMonitor"}
    assert "matchLabels" not in monitors.pop("slipway-gateways")["selector"]
    (monitor,) = monitors.values()
    pods = [each["spec"]["template"] for each in built if each["kind"] == "Deployment"]
    wanted = monitor["selector"]["matchLabels"].items()
    (scraped,) = (pod for pod in pods if wanted <= pod["metadata"]["labels"].items())
    assert scraped["spec"]["containers"] == [operator(built)]


def test_the_chart_does_not_leave_kueue_with_trainjobs_and_no_jobsets(packagers):
    kueue = "--api-versions=kueue.x-k8s.io/v1beta2"
    off = "--set=jobSetDefinition=false"
    with pytest.raises(Exception, match="would stop Kueue"):
        packagers.template(kueue, off)
    packagers.template(kueue, off, "--api-versions=jobset.x-k8s.io/v1alpha2")


def test_a_running_kueue_finds_the_runtimes_definitions_no_later_than_train_jobs(packagers):
    file = parse((CHECKOUT / "deploy/slipway.yaml").read_text())
    base = packagers.build(packagers.kustomize / "base")
    for objects in (file, base, packagers.template()):
        names = [each["metadata"]["name"] for each in objects]
        assert [name for name in names if name.endswith(".trainer.kubeflow.org")][-1].startswith("trainjobs.")


def test_nothing_that_kubectl_applies_or_deletes_names_the_job_set_definition(packagers, tmp_path):
    rendered = [
        *parse((CHECKOUT / "deploy/slipway.yaml").read_text()),
        *packagers.build(packagers.overlay(tmp_path, "base", ("components/jobset", "components/logs"))),
        *packagers.template("--api-versions=kueue.x-k8s.io/v1beta2", "--set=jobSetDefinition=true"),
    ]
    assert [title(each) for each in rendered if "jobset" in title(each)] == []


def test_the_chart_passes_lint(packagers):
    assert "0 chart(s) failed" in packagers.helm("lint", "--strict", packagers.chart).stdout


LAYERS = {
    "every value": EVERY_VALUE,
    "a digest": {"image": {"digest": "sha256:" + "a" * 64}, "replicas": 0},
    "a null in a default": {"resources": {"requests": {"cpu": None}}, "components": {"kserve": None}},
    "nulls for defaults": dict.fromkeys(["resources", "userRoles", "mirror", "extraArgs", "podLabels"]),
    "no cluster-wide right": values.component_values(["trainingoperator"]),
}


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_helm_fills_the_blanks_as_we_do(packagers, tmp_path, layer):
    assert EVERY_VALUE.keys() == values.defaults().keys()
    (tmp_path / "values.json").write_text(json.dumps(layer))
    rendered = packagers.template("--values", tmp_path / "values.json")
    assert by_title(rendered) == by_title(
        model.installation(HelmRelease("slipway-system", values.choose(layer)))
    )
    started = as_started(operator(rendered))
    assert not [
        flag for flag in operator(rendered)["args"] if flag.startswith(("--clean-pod", "--job-default"))
    ]
    assert started.storage_image == operator(rendered)["image"]
    assert started.disable_job_set_definition == (layer is EVERY_VALUE)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("replica=2", "replica"),
        ("components.kserv=true", "kserv"),
        ("image.repository=null", "repository"),
        ("image.pullPolicy=Sometimes", "pullPolicy"),
        (",".join(f"components.{name}=false" for name in values.defaults()["components"]), "every component"),
    ],
)
def test_helm_refuses_a_bad_value(packagers, setting, words):
    result = packagers.helm("template", packagers.chart, "--set", setting, check=False)
    assert result.returncode != 0
    assert words in result.stderr


@pytest.mark.parametrize("below", ["base", pytest.param("overlays/rhoai", marks=pytest.mark.slow)])
def test_one_setting_moves_every_image_to_a_mirror(packagers, tmp_path, below):
    generator = [
        {"name": "slipway-mirror", "namespace": "slipway-system", "literals": ["registry=mirror.example/ml"]}
    ]
    folder = packagers.overlay(tmp_path, below, ("components/mirror",), configMapGenerator=generator)
    container = operator(packagers.build(folder))
    ours = as_started(container)
    helms = as_started(operator(packagers.template("--set", "mirror=mirror.example/ml")))
    assert ours.runtime_image != []
    assert ours.runtime_image == helms.runtime_image
    images = {container["image"], ours.storage_image, ours.pytorch_init_container_image}
    assert images == {f"mirror.example/ml/slipway:{__version__}"}


@pytest.mark.slow
@pytest.mark.parametrize("order", [("dashboard", "mirror"), ("mirror", "dashboard")])
def test_the_dashboard_follows_the_operator_into_an_overlay_and_a_mirror(packagers, tmp_path, order):
    generator = [
        {"name": "slipway-mirror", "namespace": "opendatahub", "literals": ["registry=mirror.example"]}
    ]
    components = tuple(f"components/{name}" for name in order)
    built = packagers.build(
        packagers.overlay(tmp_path, "overlays/rhoai", components, configMapGenerator=generator)
    )
    chosen = values.choose({"mirror": "mirror.example", "components": {"dashboard": True}})
    wanted = by_title(model.installation(HelmRelease("opendatahub", chosen)))
    names = [name for name in wanted if "dashboard" in name]
    assert len(names) == 3
    assert [by_title(built)[name] for name in names] == [wanted[name] for name in names]


def test_an_overlay_sets_the_image_the_namespace_and_optional_parts(packagers, tmp_path):
    images = [{"name": "slipway", "newName": "host.example/mine", "newTag": "7"}]
    components = ("components/adoption", "components/dashboard")
    folder = packagers.overlay(tmp_path, "base", components, images=images, namespace="ml")
    optional = {"optionalRoles": {"adoption": True}, "components": {"dashboard": True}}
    layers = values.image_values("host.example/mine:7"), optional
    assert by_title(packagers.build(folder)) == by_title(
        model.installation(HelmRelease("ml", values.choose(*layers)))
    )


@pytest.mark.slow
def test_the_kubeflow_overlay_joins_kubeflows_roles(packagers):
    objects = packagers.build(packagers.kustomize / "overlays/kubeflow")
    assert {each["metadata"].get("namespace") for each in objects} == {None, "kubeflow"}
    assert "Namespace" not in {each["kind"] for each in objects}
    roles = {
        name: by_title(objects)[f"ClusterRole kubeflow-training-{name}"] for name in ("admin", "edit", "view")
    }
    for name, role in roles.items():
        assert f"rbac.authorization.kubeflow.org/aggregate-to-kubeflow-{name}" in role["metadata"]["labels"]
    (selector,) = roles["admin"]["aggregationRule"]["clusterRoleSelectors"]
    assert selector["matchLabels"].items() <= roles["edit"]["metadata"]["labels"].items()
    assert granted(roles["edit"]) - granted(roles["view"]) == {"persistentvolumeclaims", "events"}


def test_the_rhoai_overlay_takes_the_place_of_the_training_operator(packagers, tmp_path):
    shutil.copytree(CHECKOUT / "deploy", tmp_path / "deploy")
    folder = tmp_path / "deploy/kustomize/overlays/rhoai"
    (folder / "params.env").write_text("odh-training-operator-controller-image=host.example/mine:7\n")
    objects = packagers.build(folder)
    named = by_title(objects)
    container = operator(objects)

    started = as_started(container)
    assert container["name"] == "training-operator"
    assert {container["image"], started.pytorch_init_container_image} == {"host.example/mine:7"}
    assert started.components == "application,kserve,trainingoperator"
    assert "datasciencecluster" not in json.dumps(objects)
    pod = named["Deployment opendatahub/kubeflow-training-operator"]["spec"]["template"]
    monitor = named["PodMonitor opendatahub/kubeflow-training-operator-metrics-monitor"]["spec"]
    assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert monitor["podMetricsEndpoints"][0]["port"] in {port["name"] for port in container["ports"]}
    for role in ("edit", "view"):
        resources = granted(named[f"ClusterRole kubeflow-training-{role}"])
        assert {"pytorchjobs", "inferenceservices"} <= resources
        assert not {"persistentvolumeclaims", "events"} & resources


@pytest.mark.slow
def test_the_azure_overlay_gives_a_model_all_that_workload_identity_looks_for(packagers, tmp_path):
    shutil.copytree(CHECKOUT / "deploy", tmp_path / "deploy")
    folder = tmp_path / "deploy/kustomize/overlays/azure"
    (folder / "params.env").write_text("client-id=an-identity\nmodels-namespace=team\n")
    objects = by_title(packagers.build(folder))
    account = objects.pop("ServiceAccount team/azure-models")
    assert account["metadata"]["annotations"] == {"azure.workload.identity/client-id": "an-identity"}
    assert objects == by_title(packagers.build(packagers.kustomize / "base"))

    manual = (CHECKOUT / "docs/install.md").read_text().partition("### Azure")[2]
    service = manual.partition("```yaml\n")[2].partition("```")[0]
    children = parse(
        run("slipway", "render", "-n", "team", "-", input=f"{service}---\n{json.dumps(account)}").stdout
    )
    (pod,) = (each["spec"]["template"] for each in children if each["kind"] == "Deployment")
    assert pod["metadata"]["labels"]["azure.workload.identity/use"] == "true"
    assert pod["spec"]["serviceAccountName"] == "azure-models"
