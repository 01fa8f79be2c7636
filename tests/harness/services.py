"""InferenceServices and what they refer to, as small as a test needs them."""

from tests.harness.object_stores import MinIO

# Stands for a model server wherever the model does not matter: it answers with the files that it was given.
FILE_SERVER = "python -m http.server $(PORT) --bind=0.0.0.0 --directory=/mnt/models"


def service(name: str, *, annotations: dict[str, str] | None = None, **spec: object) -> dict:
    return {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": {"name": name, "annotations": annotations or {}},
        "spec": spec,
    }


def container(script: str = f"exec {FILE_SERVER}", image: str = "image:1", **env: str) -> dict:
    return {
        "name": "kserve-container",
        "image": image,
        "command": ["sh", "-c", script],
        "env": [{"name": name, "value": value} for name, value in {"PORT": "8080", **env}.items()],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
    }


def file_runtime(image: str = "image:1") -> dict:
    """Serves the format `files`."""
    return {
        "apiVersion": "serving.kserve.io/v1alpha1",
        "kind": "ServingRuntime",
        "metadata": {"name": "files"},
        "spec": {
            "supportedModelFormats": [{"name": "files", "autoSelect": True}],
            "containers": [container(image=image)],
        },
    }


def model(model_format: str, **fields: object) -> dict:
    """A predictor."""
    return {"model": {"modelFormat": {"name": model_format}, **fields}}


def data_connection(minio: MinIO, name: str = "bucket", **changes: str) -> dict:
    """As Open Data Hub's dashboard makes it."""
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": name,
            "labels": {"opendatahub.io/dashboard": "true", "opendatahub.io/managed": "true"},
            "annotations": {"opendatahub.io/connection-type": "s3"},
        },
        "stringData": minio.data_connection | changes,
    }
