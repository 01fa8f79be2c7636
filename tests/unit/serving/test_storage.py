import json

import pytest

from slipway.kube.objects import DEPLOYMENT
from slipway.planning.settings import OWN_IMAGE
from tests.builders import model, runtime, secret, service
from tests.unit.serving.planning import planned, template

S3 = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
ACCOUNT = {
    "apiVersion": "v1",
    "kind": "ServiceAccount",
    "metadata": {"name": "default"},
    "secrets": [{"name": "s"}],
}
ENDPOINT = {"serving.kserve.io/s3-endpoint": "minio:9000", "serving.kserve.io/s3-usehttps": "0"}
IN_BUCKET = model(storage={"key": "s", "path": "/a/b"})
CREDENTIALS = {
    "an account's S3 Secret": (
        service(model(storageUri="s3://a/b")),
        secret("s", *S3, annotations=ENDPOINT),
        "s3://a/b",
        S3,
    ),
    "Azure's old names": (
        service(model(storageUri="https://a/b")),
        secret("s", "AZ_CLIENT_ID"),
        "https://a/b",
        ["AZURE_CLIENT_ID"],
    ),
    "headers": (
        service(model(storageUri="https://a/b")),
        secret("s", "https-host", "headers"),
        "https://a/b",
        ["SLIPWAY_HTTPS_HOST", "SLIPWAY_HTTPS_HEADERS"],
    ),
    "a hub token": (service(model(storageUri="hf://a/b")), secret("s", "HF_TOKEN"), "hf://a/b", ["HF_TOKEN"]),
    "storage-config": (
        service(IN_BUCKET),
        secret("storage-config", "s"),
        "<scheme-placeholder>://a/b",
        ["STORAGE_CONFIG"],
    ),
    "a data connection": (
        service(IN_BUCKET),
        secret("s", *S3, "AWS_S3_BUCKET"),
        "<scheme-placeholder>://a/b",
        [*S3, "AWS_S3_BUCKET"],
    ),
    "a connection by annotation": (
        service(
            model(), annotations={"opendatahub.io/connections": "s", "opendatahub.io/connection-path": "a/b"}
        ),
        secret("s", *S3),
        "<scheme-placeholder>://a/b",
        S3,
    ),
    "a connection that holds the URI": (
        service(model(), annotations={"opendatahub.io/connections": "s"}),
        secret("s", "URI"),
        "$(SLIPWAY_SOURCE)",
        ["SLIPWAY_SOURCE"],
    ),
}


@pytest.mark.parametrize(("manifest", "held", "source", "variables"), CREDENTIALS.values(), ids=CREDENTIALS)
def test_credentials_reach_only_the_fetcher_and_only_by_reference(manifest, held, source, variables):
    pod = template(manifest, ACCOUNT, held)["spec"]
    (fetcher,) = pod["initContainers"]
    assert fetcher["args"] == [source, "/mnt/models"]
    assert {each["name"] for each in fetcher["env"] if "valueFrom" in each} == set(variables)
    assert "hunter2" not in json.dumps(pod)
    assert "secretKeyRef" not in json.dumps(pod["containers"])


def test_several_sources_each_get_their_own_mount():
    sources = [
        {"uri": "hf://a/b"},
        {"uri": "s3://c/d", "mountPath": "/mnt/lora"},
        {"uri": "pvc://e/f", "mountPath": "/mnt/more"},
    ]
    pod = template(service(model(), storageUris=sources))["spec"]
    assert pod["initContainers"][0]["args"] == ["hf://a/b", "/mnt/models", "s3://c/d", "/mnt/lora"]
    mounts = {each["mountPath"]: each for each in pod["containers"][0]["volumeMounts"]}
    assert (len({each["name"] for each in mounts.values()}), mounts["/mnt/more"]["subPath"]) == (3, "f")


@pytest.mark.parametrize("disabled", [False, True])
def test_a_storage_container_brings_its_own_scheme(disabled):
    spec = {
        "container": {"name": "x", "image": "fetcher:1"},
        "supportedUriFormats": [{"regex": "^lake(fs)?://"}],
    }
    custom = {
        "apiVersion": "serving.kserve.io/v1alpha1",
        "kind": "ClusterStorageContainer",
        "metadata": {"name": "lake"},
    }
    world = planned(service(model(storageUri="lakefs://a")), custom | {"spec": spec, "disabled": disabled})
    if disabled:
        assert "'lakefs' is not supported" in world.message
    else:
        (fetcher,) = world.children[DEPLOYMENT]["model-predictor"]["spec"]["template"]["spec"][
            "initContainers"
        ]
        assert (fetcher["name"], fetcher["image"], "command" in fetcher) == (
            "storage-initializer",
            "fetcher:1",
            False,
        )


def test_a_source_cannot_spell_out_a_credential():
    (fetcher,) = template(service(model(storageUri="https://a/$(HF_TOKEN)")))["spec"]["initContainers"]
    assert fetcher["args"][0] == "https://a/$$(HF_TOKEN)"


def fetcher_of(manifest, *others):
    (fetcher,) = template(manifest, *others)["spec"]["initContainers"]
    return fetcher


def variables_of(container):
    given = [each for each in container["env"] if each["name"] != "SLIPWAY_ORIGINS"]
    return {each["name"]: each.get("value") or each["valueFrom"] for each in given}


def test_the_fetcher_is_told_which_connection_its_keys_come_from():
    fetcher = fetcher_of(service(IN_BUCKET), secret("s", *S3))
    assert {"name": "SLIPWAY_ORIGINS", "value": '{"AWS_SECRET_ACCESS_KEY":"s"}'} in fetcher["env"]


def reference(name, key):
    return {"secretKeyRef": {"name": name, "key": key}}


def warnings_of(manifest, *others):
    return " ".join(each.message for each in planned(manifest, *others).events if each.warning)


def storage_container(name, image, *formats, **container):
    spec = {
        "container": {"name": "storage-initializer", "image": image, **container},
        "supportedUriFormats": list(formats),
        "supportsMultiModelDownload": True,
    }
    return {
        "apiVersion": "serving.kserve.io/v1alpha1",
        "kind": "ClusterStorageContainer",
        "metadata": {"name": name},
        "spec": spec,
    }


BUCKETS = {"prefix": "s3://"}
WEB = {"regex": "https?://(.+)/(.+)"}
KSERVES = storage_container(
    "default",
    "kserve/storage-initializer:v0.20.0",
    *(BUCKETS, WEB, {"prefix": "hf://"}, {"prefix": "hdfs://"}),
    env=[{"name": "HTTPS_PROXY", "value": "http://proxy"}],
)
OTHERS = storage_container("other", "other:1", BUCKETS, WEB)


@pytest.mark.parametrize(("manifest", "held", "source", "variables"), CREDENTIALS.values(), ids=CREDENTIALS)
def test_kserves_default_storage_container_does_not_displace_our_fetcher(manifest, held, source, variables):
    fetcher = fetcher_of(manifest, ACCOUNT, held, KSERVES)
    assert (fetcher["image"], fetcher["args"][0]) == (OWN_IMAGE, source)
    assert fetcher["command"] == ["python", "-m", "slipway.storage"]


def test_an_administrators_settings_on_kserves_default_still_count():
    assert "HTTPS_PROXY" in variables_of(fetcher_of(service(model(storageUri="s3://a/b")), KSERVES))


@pytest.mark.parametrize(
    ("wanted", "source"),
    [
        (model(storageUri="hdfs://a/b"), "hdfs://a/b"),
        (model(storageUri="https://a.file.core.windows.net/b/c"), "https://a.file.core.windows.net/b/c"),
        (model(storageUri="https://a/b.git"), "https://a/b.git"),
        (model(storage={"path": "a/b", "parameters": {"type": "hdfs"}}), "hdfs://a/b"),
    ],
)
def test_kserves_default_keeps_what_we_cannot_fetch(wanted, source):
    fetcher = fetcher_of(service(wanted), KSERVES)
    assert (fetcher["image"], fetcher["args"][0]) == (KSERVES["spec"]["container"]["image"], source)


@pytest.mark.parametrize("case", ["storage-config", "a data connection", "headers"])
def test_a_storage_container_that_could_not_fetch_is_passed_over_with_a_warning(case):
    manifest, held, _, _ = CREDENTIALS[case]
    assert fetcher_of(manifest, ACCOUNT, held, OTHERS)["image"] == OWN_IMAGE
    assert "ClusterStorageContainer other" in warnings_of(manifest, ACCOUNT, held, OTHERS)


def test_headers_that_a_named_storage_container_may_not_send_are_warned_of():
    named = service(model(storageUri="https://a/b"), storageContainerName="default")
    others = (ACCOUNT, secret("s", "https-host", "headers"), KSERVES)
    assert fetcher_of(named, *others)["image"] != OWN_IMAGE
    assert "SLIPWAY_HTTPS_HEADERS" in warnings_of(named, *others)


def test_another_storage_container_is_never_given_the_placeholder():
    named = service(IN_BUCKET, storageContainerName="other")
    connection = secret("s", *S3, "AWS_S3_BUCKET", "AWS_S3_ENDPOINT")
    fetcher = fetcher_of(named, connection, OTHERS)
    assert fetcher["args"][0] == "s3://$(AWS_S3_BUCKET)/a/b"
    assert variables_of(fetcher)["AWS_ENDPOINT_URL"] == reference("s", "AWS_S3_ENDPOINT")

    config = secret("storage-config", "s")
    assert "set storage.parameters.bucket" in planned(named, config, OTHERS).message
    fetcher = fetcher_of(service(model(storageUri="s3://b/c", storage={"key": "s"})), config, OTHERS, KSERVES)
    assert (fetcher["image"], fetcher["args"][0]) == ("other:1", "s3://b/c")


def test_a_regex_cannot_hold_up_a_plan():
    # To fail on this URI, a backtracking engine would need 2**5000 steps.
    slow = storage_container("slow", "slow:1", {"regex": "^s3://(a+)+$"}, {"regex": "(unclosed"})
    assert fetcher_of(service(model(storageUri=f"s3://{'a' * 5000}!")), slow)["image"] == OWN_IMAGE


def test_the_number_and_length_of_sources_are_limited():
    many = [{"uri": "s3://a/b", "mountPath": f"/mnt/{number}"} for number in range(101)]
    assert "more than 100 sources" in planned(service(model(), storageUris=many)).message
    assert "over 8192 characters" in planned(service(model(storageUri="s3://" + "a" * 9000))).message


def test_only_the_first_secrets_of_an_account_are_read():
    account = ACCOUNT | {"secrets": [{"name": f"s{number}"} for number in range(5000)]}
    others = (account, secret("s99", "HF_TOKEN"), secret("s100", "AZ_CLIENT_ID"))
    manifest = service(model(storageUri="hf://a/b"))
    assert variables_of(fetcher_of(manifest, *others)).keys() == {"HF_TOKEN"}
    assert "only the first 100" in warnings_of(manifest, *others)


def holding(name, labels=None, **values):
    metadata = {"name": name, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": values}


ENTRY = json.dumps({"type": "s3", "secret_access_key": "hunter2", "cabundle_configmap": "our-ca"})
OUR_CA = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "our-ca"}, "data": {"ca.crt": "x"}}
COPIED = holding("storage-config", {"opendatahub.io/managed": "true"}, s=ENTRY)
BY_URI = model(storageUri="s3://a/b")
BUNDLE_AT = {
    "serving.kserve.io/s3-cabundle-configmap": "our-ca",
    "serving.kserve.io/s3-cabundle": "/opt/my/ca.crt",
}
USUAL = "/etc/ssl/custom-certs"
AUTHORITIES = {
    "an entry of storage-config": (IN_BUCKET, [holding("storage-config", s=ENTRY)], USUAL),
    "a connection's copy": (IN_BUCKET, [COPIED, secret("s", *S3)], USUAL),
    "a parameter": (model(storage={"parameters": {"type": "s3", "cabundle_configmap": "our-ca"}}), [], USUAL),
    "a Secret's key": (
        BY_URI,
        [holding("s", AWS_SECRET_ACCESS_KEY="x", AWS_CA_BUNDLE_CONFIGMAP="our-ca\n")],
        USUAL,
    ),
    "annotations with a path": (BY_URI, [secret("s", *S3, annotations=BUNDLE_AT)], "/opt/my"),
}


@pytest.mark.parametrize(("wanted", "held", "folder"), AUTHORITIES.values(), ids=AUTHORITIES)
def test_a_private_cas_config_map_is_mounted_in_the_fetcher(wanted, held, folder):
    pod = template(service(wanted), ACCOUNT, OUR_CA, *held)["spec"]
    (fetcher,) = pod["initContainers"]
    (volume,) = (each["name"] for each in pod["volumes"] if each.get("configMap") == {"name": "our-ca"})
    assert {"name": volume, "mountPath": folder, "readOnly": True} in fetcher["volumeMounts"]
    assert variables_of(fetcher)["CA_BUNDLE_VOLUME_MOUNT_POINT"] == folder
    assert "hunter2" not in json.dumps(pod)


def test_a_secrets_value_that_is_no_config_maps_name_is_shown_nowhere():
    world = planned(service(IN_BUCKET), holding("storage-config", s=ENTRY.replace("our-ca", "hunter2")))
    assert any("ConfigMap of CA certificates" in each.message for each in world.events)
    assert "hunter2" not in repr((world.children, world.status, world.events))


def test_a_data_connection_outranks_open_data_hubs_copy_of_it_and_no_other_entry():
    def variables(*held):
        return variables_of(fetcher_of(service(IN_BUCKET), *held)).keys()

    assert variables(COPIED, secret("s", *S3)) == set(S3)
    assert variables(COPIED) == {"STORAGE_CONFIG"}
    assert variables(secret("storage-config", "s"), secret("s", *S3)) == {"STORAGE_CONFIG"}


TOKEN = {"name": "HF_TOKEN", "valueFrom": reference("hub", "HF_TOKEN")}
EVERY_KEY = [{"secretRef": {"name": "hub"}}]
ON_THE_SERVER = {
    "a token": ("hf://a/b", {"env": [TOKEN]}, {"HF_TOKEN"}),
    "a whole Secret": ("hf://a/b", {"envFrom": EVERY_KEY}, {"HF_TOKEN"}),
    "a bucket's keys": ("s3://a/b", {"envFrom": EVERY_KEY}, set(S3)),
    "another store's": ("https://a/b", {"envFrom": EVERY_KEY}, set()),
    "an endpoint with no keys": ("s3://a/b", {"env": [{"name": "AWS_ENDPOINT_URL", "value": "a"}]}, set()),
    "one made of others": ("hf://a/b", {"env": [{"name": "HF_ENDPOINT", "value": "$(HF_TOKEN)"}]}, set()),
}


@pytest.mark.parametrize(("uri", "fields", "names"), ON_THE_SERVER.values(), ids=ON_THE_SERVER)
def test_the_servers_credentials_for_the_models_store_reach_the_fetcher(uri, fields, names):
    fetcher = fetcher_of(service(model(storageUri=uri, **fields)), secret("hub", "HF_TOKEN", *S3))
    assert variables_of(fetcher) == {name: reference("hub", name) for name in names}


def test_the_accounts_credentials_outrank_the_servers():
    fetcher = fetcher_of(service(model(storageUri="hf://a/b", env=[TOKEN])), ACCOUNT, secret("s", "HF_TOKEN"))
    assert variables_of(fetcher) == {"HF_TOKEN": reference("s", "HF_TOKEN")}
    with_role = ACCOUNT | {
        "metadata": {"name": "default", "annotations": {"eks.amazonaws.com/role-arn": "a"}}
    }
    manifest = service(model(storageUri="s3://a/b", envFrom=EVERY_KEY))
    assert variables_of(fetcher_of(manifest, with_role, secret("hub", *S3))) == {}


def test_the_servers_google_credentials_bring_their_volume():
    wanted = model(
        storageUri="gs://a/b",
        env=[{"name": "GOOGLE_APPLICATION_CREDENTIALS", "value": "/google/key.json"}],
        volumeMounts=[{"name": "key", "mountPath": "/google"}, {"name": "scratch", "mountPath": "/scratch"}],
    )
    volumes = [{"name": "key", "secret": {"secretName": "a"}}, {"name": "scratch", "emptyDir": {}}]
    fetcher = fetcher_of(service(wanted, volumes=volumes))
    assert variables_of(fetcher) == {"GOOGLE_APPLICATION_CREDENTIALS": "/google/key.json"}
    assert [each["mountPath"] for each in fetcher["volumeMounts"]] == ["/mnt/models", "/google"]


@pytest.mark.parametrize("others", [(), (OTHERS,)])
def test_the_fetcher_runs_as_the_user_that_the_annotation_names(others):
    def asking(user):
        return service(BY_URI, annotations={"serving.kserve.io/storage-initializer-uid": user})

    assert fetcher_of(asking("1337"), *others)["securityContext"]["runAsUser"] == 1337
    assert "runAsNonRoot" not in fetcher_of(asking("0"), *others)["securityContext"]
    assert "is not a user's number" in planned(asking("istio"), *others).message


def test_auto_versioning_is_honoured_or_named():
    def asking(uri):
        return service(model(storageUri=uri), annotations={"storage.kserve.io/ovms-auto-versioning": "2"})

    assert variables_of(fetcher_of(asking("s3://a/b"))) == {"SLIPWAY_MODEL_VERSION": "2"}
    assert "ovms-auto-versioning" not in warnings_of(asking("s3://a/b"))
    assert "a folder named 2" in warnings_of(asking("pvc://a/b"))


@pytest.mark.parametrize(
    ("of_server", "of_pod", "identity"),
    [
        ({"runAsUser": 1000}, {}, (1000, 0)),
        ({"runAsUser": 1000, "runAsGroup": 7}, {"runAsGroup": 8}, (1000, 7)),
        ({}, {"runAsUser": 5, "runAsGroup": 8}, (5, 8)),
    ],
)
def test_a_model_image_and_its_readers_share_a_user_and_a_group(of_server, of_pod, identity):
    manifest = service(model(storageUri="oci://a/b:1", securityContext=of_server), securityContext=of_pod)
    contexts = [each["securityContext"] for each in template(manifest, runtime())["spec"]["containers"]]
    assert [(each["runAsUser"], each["runAsGroup"]) for each in contexts] == [identity] * 2
