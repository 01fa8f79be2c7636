"""What commands and backends read of a served workload in the same way, whatever its kind."""

from urllib.parse import urlsplit

from slipway.api.annotations import LOCAL_PORT
from slipway.kube.objects import Workload
from slipway.planning.observed import Address

_HTTP_PORT = 80


def entry_of(workload: Workload) -> Address:
    """The name and the port of the Service that takes the requests now, whatever the newest spec asks for."""
    address = urlsplit(workload.status.get("address", {}).get("url", ""))
    name = (address.hostname or "").partition(".")[0]
    return Address(name or f"{workload.metadata.name}-predictor", address.port or _HTTP_PORT)


def local_port_of(workload: Workload) -> int | None:
    """The port of loopback on which it is to answer in a local run. None if any free one will do."""
    written = workload.metadata.annotations.get(LOCAL_PORT.key)
    return int(written) if written else None
