"""The differences from KServe that are meant, under the words by which docs/compatibility.md lists each.

A pattern matches `FILE STEP: PLACE: THEIRS => OURS`.
"""

import re


def _in(files: str, difference: str, steps: str = r"\w+") -> str:
    return rf"({files}) ({steps}): ({difference})"


def _always(difference: str) -> str:
    return _in(r"\S+", difference)


def _at(steps: str, difference: str) -> str:
    return _in(r"\S+", difference, steps)


def _annotations(*names: str) -> str:
    return rf"\S+\.annotations\.({'|'.join(map(re.escape, names))})"


_STATUS = r"Inference\w+/[^.]+\.status"
_CONDITION = rf"{_STATUS}\.conditions"
_MODEL = rf"{_STATUS}\.modelStatus"
_SERVER = r"Pod/[^.]+\.spec\.containers\.kserve-container"
_FRONTED = "batcher|canary|explainer|logger"

LISTED = {
    "annotations for its own webhook": [
        _always(r"\S+\.annotations\.internal\.serving\.kserve\.io/\S+: .* => absent"),
        _always(
            _annotations(
                "modelFormat",
                "serving.kserve.io/deploymentMode",
                "serving.kserve.io/enable-metric-aggregation",
                "serving.kserve.io/enable-prometheus-scraping",
                "serving.kserve.io/stop",
            )
            + r": \w+ => absent"
        ),
    ],
    "`status.slipway`": [
        _always(rf"{_annotations('slipway.dev/digest')}: absent => \w+"),
        _always(r"Ingress/[^.]+\.labels\.serving\.kserve\.io/inferenceservice: absent => \S+"),
        _always(rf"{_STATUS}\.slipway: absent => .*"),
    ],
    "`storage-initializer`": [
        _always(
            r"Pod/[^.]+\.spec\.initContainers\.storage-initializer"
            r"\.(args|command|env\S*|image|imagePullPolicy|securityContext): .*"
        )
    ],
    "the container `agent`": [
        _in(_FRONTED, r"(Deployment|Pod|Service)/[^.]+-(gateway|pods): absent => present"),
        _in(_FRONTED, rf"{_CONDITION}\.GatewayReady: absent => .*"),
        _in(_FRONTED, r"Service/[^.]+\.spec\.(selector\.\S+|ports\.[^.]+\.targetPort): .*"),
        _in("batcher|logger", r"Pod/[^.]+\.spec\.containers\.agent: .* => absent"),
    ],
    "Pods behind a gateway": [
        _in(_FRONTED, rf"{_SERVER}\.(lifecycle|readinessProbe\.(failureThreshold|periodSeconds)): .*"),
        _in(_FRONTED, r"Pod/[^.]+\.spec\.terminationGracePeriodSeconds: 30 => 305"),
        _in(_FRONTED, rf"{_annotations('slipway.dev/drain-seconds')}: absent => 300"),
        _in(_FRONTED, r"Ingress/\S+nginx\.ingress\.kubernetes\.io/proxy-(read|send)-timeout: absent => 900"),
    ],
    "`canaryTrafficPercent` is ignored": [
        _in("canary", r"\w+/my-model-predictor-alt: absent => present"),
        _in("canary", r"\w+/my-model-predictor\.labels\.example\.com/version: \w+ => absent"),
        _in("canary", rf"{_STATUS}\.components\.predictor\.(\w+Revision|traffic): absent => .*"),
        _in("canary", rf"{_MODEL}\.copies\.totalCopies: 1 => 2"),
    ],
    "A probe with no port": [_in("probes", r".*")],
    "`behavior`": [_always(r"HorizontalPodAutoscaler/[^.]+\.spec\.behavior: .* => absent")],
    "A Service keeps the labels": [_always(r"Service/[^.]+\.labels\.example\.com/version: absent => \w+")],
    "A port may have no name": [
        _always(r'Service/[^.]+\.spec\.ports: \[\{(?P<port>.*) => \[\{"name": "[\w-]+", (?P=port)')
    ],
    "Arguments and variables": [
        _in("explainer|huggingface", rf"{_SERVER}\.args: .*"),
        _in("explainer", rf"{_SERVER}\.env: absent => .*INFERENCE_SERVICE_NAME.*"),
        _in("batcher|sklearn-v2", rf"{_SERVER}\.env\.order: .*"),
        _in("vllm-gpt2-openai", rf"{_SERVER}\.volumeMounts\.kserve-pvc-source\.subPath: gpt2/ => gpt2"),
    ],
    "`art-explainer:latest`": [_in("explainer|vllm-gpt2-openai", rf"{_SERVER}\.image: .*")],
    "reasons are the Deployment's": [
        _always(rf"{_CONDITION}\.\w*Ready: (?P<status>True|False)\(.*\) => (?P=status)\(\w*\)"),
        _always(rf"{_CONDITION}\.LatestDeploymentReady: absent => .*"),
    ],
    "An update that crashes": [
        _at("fail", rf"{_MODEL}\.copies\.failedCopies: 0 => 1"),
        _at("fail", rf"{_MODEL}\.lastFailureInfo: absent => .*no model.*"),
        _at("fail", rf"{_MODEL}\.states\.targetModelState: Loaded => FailedToLoad"),
        _at("fail", rf"{_MODEL}\.transitionStatus: UpToDate => BlockedByFailedLoad"),
    ],
    "URLs come": [_at("create", rf"{_STATUS}\.(url|address): absent => .*")],
    "Some fields of status are empty": [
        _at("create", rf"{_STATUS}\.components: \{{(\"\w+\": \{{\}}(, )?)+\}} => absent"),
        _at("create", rf"{_MODEL}\.(copies\.totalCopies: absent => 0|states: absent => .*Pending.*)"),
        _at("create", rf"{_MODEL}\.(states\.activeModelState: none => absent|transitionStatus: none => \w+)"),
        _at("stop", rf'{_MODEL}: \{{"transitionStatus": ""\}} => absent'),
    ],
    "A transformer's own host": [
        _in("transformer", r"Ingress/\S+-transformer-transformer\.example\.com\S+: .*")
    ],
    "A graph's router is `kserve/router`": [
        _in("graph-sequence", r"Pod/model-chainer\.\S+: .*"),
        _in("graph-sequence", r"Deployment/model-chainer\.(labels|spec\.strategy)\.\S+: .*"),
    ],
    "A graph has no children and no status": [
        _in("graph-sequence", r"\w+/model-chainer(-router)?: absent => present"),
        _in("graph-sequence", r"InferenceGraph/model-chainer\.status\.\S+: absent => .*"),
    ],
    "A stopped graph": [
        _in("graph-sequence", r"HorizontalPodAutoscaler/model-chainer: present => absent", "stop"),
        _in("graph-sequence", r"InferenceGraph/\S+\.conditions\.(Ready|Stopped): .*", "resume"),
    ],
    "A graph's URL": [_in("graph-sequence", r"InferenceGraph/model-chainer\.status\.url: .*")],
    "`observedGeneration`": [_always(rf"{_STATUS}\.observedGeneration: \w+ => \d")],
}
