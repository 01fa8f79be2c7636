import json
import random

import pytest
import yaml

from slipway.cli.main import main
from slipway.manifests.reader import MAX_BYTES, read_documents
from slipway.manifests.writer import dump_yaml
from tests.unit.manifests.samples import JOB, with_container

VALUE = yaml.safe_load(JOB)
TEMPLATE = {
    "apiVersion": "template.openshift.io/v1",
    "kind": "Template",
    "parameters": [{"name": "NAME", "value": "job"}, {"name": "COUNT", "value": "1"}],
    "objects": [
        yaml.safe_load(
            JOB.replace("name: job", "name: ${NAME}").replace("replicas: 1", "replicas: ${{COUNT}}")
        )
    ],
}
SAME = {
    "byte-order mark": "\ufeff" + JOB,
    "files with marks, concatenated": "\ufeff# a\n---\n\ufeff" + JOB,
    "CRLF": JOB.replace("\n", "\r\n"),
    "UTF-16, as PowerShell writes": JOB.encode("utf-16"),
    "empty documents": f"---\n# nothing\n---\n{JOB}---\n...\n",
    "nulls": with_container("env:", "resources: ~").replace("  name: job", "  name: job\n  labels: null"),
    "merge keys": JOB.replace(
        "- name: pytorch", "- <<: [&a {name: pytorch, image: old}, {name: b}]\n              <<: *a"
    ),
    "a whole number with a point": JOB.replace("replicas: 1", "replicas: 1.0"),
    "exported with its status": JOB + "status: {conditions: [{type: Succeeded, status: 'True'}]}\n",
    "JSON with tabs and escapes": json.dumps(VALUE, indent="\t"),
    "JSON objects in a row": json.dumps({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a"}})
    + json.dumps(VALUE),
    "a List": json.dumps({"apiVersion": "v1", "kind": "List", "items": [VALUE]}),
    "a Template": yaml.safe_dump(TEMPLATE, sort_keys=False),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_file_as_people_save_it_gives_the_same_pods(cli, content):
    expected = cli(JOB, "render")
    assert "kind: Pod" in expected[1]
    assert cli(content, "render") == expected


def test_generate_name_and_fractional_cpu(cli):
    content = with_container("resources: {limits: {cpu: 0.5}}").replace("name: job", "generateName: job-")
    code, out, _ = cli(content, "render", "-o", "json")
    pod = json.loads(out)["items"][1]
    assert (code, len(pod["metadata"]["name"])) == (0, len("job-xxxxx-master-0"))
    assert pod["spec"]["containers"][0]["resources"] == {"limits": {"cpu": 0.5}}


def test_a_folder_is_read_without_its_hidden_and_other_files(tmp_path, capsys):
    for name, content in {"a.yml": JOB, "._a.yml": "\0", "train.py": "x: ["}.items():
        (tmp_path / name).write_text(content)
    assert main(["check", str(tmp_path)]) == 0
    assert capsys.readouterr().out == f"{tmp_path}/a.yml: PyTorchJob job is valid\n"


SCALARS = {"1e-3": 0.001, "y": True, "Off": False, "0755": 493, "0x10": 16, "1_000": 1000, "089": 89}
SCALARS |= {text: text for text in ("2030-01-01", "12:30", "1.2.3", "500m", "=", "yES")}


@pytest.mark.parametrize(("text", "value"), SCALARS.items())
def test_scalars_mean_what_they_mean_to_kubectl_and_survive_being_written(text, value):
    assert read_documents("", f"a: {text}".encode())[0][0].value == {"a": value}
    assert read_documents("", dump_yaml([{"a": text}]).encode())[0][0].value == {"a": text}


def aliases(first, levels):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}*a{n}]\n" for n in range(levels)
    )


PAST_A_LIMIT = {
    "size": (lambda: "#" * (MAX_BYTES + 1), "8 MiB"),
    "nesting": (lambda: "[" * 1_000_000, "64 levels"),
    "nesting in JSON": (lambda: '{"a":' * 100_000, "64 levels"),
    "nesting by aliases": (
        lambda: "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)),
        "64 levels",
    ),
    "documents": (lambda: "{}" * 1_000_000, "10,000 documents"),
    "many aliases": (lambda: aliases("x", 30), "250,000"),
    "long aliases": (lambda: aliases("x" * 100_000, 3), "32 MiB"),
    "an alias of itself": (lambda: "a: &a [*a]", "no earlier anchor"),
}


@pytest.mark.parametrize(("make", "said"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_a_limit_is_named(cli, make, said):
    code, _, err = cli(make())
    assert code == 2
    assert said in err


def mutate(value, chance):
    """Replaces or removes one part of `value`, in place."""
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if isinstance(value[key], dict | list) and value[key] and chance.random() < 0.88:
        mutate(value[key], chance)
    elif chance.random() < 0.3:
        del value[key]
    else:
        value[key] = chance.choice(
            [None, True, -1, 0, 2**70, 0.5, "", "x", "A.b", [], [None], [[]], [{}], {}, {"a": {}}]
        )


@pytest.mark.parametrize("seed", range(8))
def test_no_damage_to_a_file_brings_a_traceback(cli, seed):
    chance = random.Random(seed)
    codes = set()
    rich = with_container(
        "env: [{name: A, valueFrom: {secretKeyRef: {name: s, key: k}}}]",
        "ports: [{name: pytorchjob-port, containerPort: 1}]",
        "volumeMounts: [{name: v, mountPath: /v}]",
    )
    rich += "          volumes: [{name: v, persistentVolumeClaim: {claimName: c}}]\n"
    rich += "  runPolicy: {backoffLimit: 1}\n"
    for _ in range(60):
        value = json.loads(json.dumps(chance.choice([yaml.safe_load(rich)] * 4 + [TEMPLATE])))
        mutate(value, chance)
        text = bytearray(yaml.safe_dump(value).encode())
        if chance.random() < 0.2:
            text[chance.randrange(len(text))] = chance.randrange(256)
        codes.add(cli(bytes(text), "render")[0])
    assert codes == {0, 2}
