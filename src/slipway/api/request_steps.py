"""A component's `logger` and `batcher`, and an explainer's `art`, as typed records."""

from typing import Annotated

from msgspec import field

from slipway.kube.objects import Json, Record
from slipway.kube.schema import about

DEFAULT_SINK = "http://default-broker"


class LoggerSpec(Record, frozen=True):
    """`logger`: where a component's requests and answers are sent, as CloudEvents."""

    url: Annotated[str, about(f"Default {DEFAULT_SINK}.")] = ""
    mode: Annotated[str, about("What is logged. Default all.", enum=["", "all", "request", "response"])] = ""
    metadata_headers: Annotated[tuple[str, ...], about("Headers of the request to put in each event.")] = ()
    metadata_annotations: Annotated[tuple[str, ...], about("Annotations to put in each event.")] = ()
    # These four are for logging to a bucket.
    storage: Annotated[Json | None, about(embeds="FieldsV1", open=True)] = None
    marshaller_url: str = ""
    batch_size: int | None = None
    batch_interval: str = ""


class BatcherSpec(Record, frozen=True):
    """`batcher`: how requests are joined. As in KServe, a number below 1 stands for the default."""

    max_batch_size: Annotated[int, about("Instances, and not requests. Default 32.")] = 0
    max_latency: Annotated[int, about("Milliseconds that the first request waits. Default 5000.")] = 0
    timeout: int | None = None


class ArtSpec(Record, frozen=True):
    """What `explainer.art` holds beside a container's fields."""

    type: Annotated[str, about("The attack.", enum=["SquareAttack"])] = ""
    config: Annotated[dict[str, str], about("Each key becomes a flag.")] = field(default_factory=dict)
    storage_uri: str = ""
    runtime_version: Annotated[str, about("The tag of the image.")] = ""
    storage: Annotated[Json | None, about(embeds="FieldsV1", open=True)] = None
