"""What happens to a request between its routing and its wait for a pod."""

from slipway.gateway.calls import Send
from slipway.gateway.pod_client import PodClient
from slipway.traffic.table import GatewayTable, Upstream


class RequestSteps:
    """The steps of one gateway. It lives as long as the process, so its queues outlast a change of table."""

    def __init__(self, pod_name: str, client: PodClient) -> None:
        self._pod_name = pod_name
        self._client = client

    def wrap(self, table: GatewayTable, upstream: Upstream, send: Send) -> Send:
        """Put the upstream's steps before `send`. This is called for each upstream of each new table."""
        return send

    async def close(self) -> None:
        """Finish what is queued. This is called at shutdown, after the last request has been answered."""
