"""The container of an `explainer.art`: KServe's server for the Adversarial Robustness Toolbox."""

import msgspec

from slipway.api.kserve import MAIN_CONTAINER, MODEL_PATH
from slipway.api.request_steps import ArtSpec
from slipway.kube.merging import merge
from slipway.kube.objects import Json
from slipway.planning.settings import Settings
from slipway.serving.catalog import default_images

_IMAGE_KEY = "kserve-art-explainer-image"


def art_container(written: Json, settings: Settings) -> Json:
    art = msgspec.convert(written, ArtSpec)
    own_fields = {key: value for key, value in written.items() if key not in ArtSpec.__struct_encode_fields__}
    image = settings.runtime_images.get(_IMAGE_KEY) or default_images()[_IMAGE_KEY]
    if art.runtime_version:
        folder, slash, name = image.partition("@")[0].rpartition("/")
        image = f"{folder}{slash}{name.partition(':')[0]}:{art.runtime_version}"
    container: Json = {"image": image}
    arguments = []
    if art.storage_uri:
        container["env"] = [{"name": "STORAGE_URI", "value": art.storage_uri}]
        arguments += ["--storage_uri", MODEL_PATH]
    arguments += ["--adversary_type", art.type]
    for key, value in sorted(art.config.items()):
        arguments += [f"--{key}", value]
    arguments += own_fields.get("args", ())
    return merge(container, own_fields) | {"name": MAIN_CONTAINER, "args": arguments}
