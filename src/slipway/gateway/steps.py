"""What happens to a request between its routing and its wait for a pod."""

import asyncio

from slipway.gateway.batcher import Batcher
from slipway.gateway.calls import Send
from slipway.gateway.graph_router import GraphRouter
from slipway.gateway.pod_client import PodClient
from slipway.gateway.request_logger import EventSink, RequestLogger
from slipway.traffic.table import GatewayTable, Upstream


class RequestSteps:
    """The steps of one gateway. It lives as long as the process, so its queues outlast a change of table."""

    def __init__(self, pod_name: str, client: PodClient) -> None:
        self._pod_name = pod_name
        self._client = client
        # By URL, so that a sink that is down holds up no other.
        self._sinks: dict[str, EventSink] = {}

    def wrap(self, table: GatewayTable, upstream: Upstream, send: Send) -> Send:
        """Put the upstream's steps before `send`. This is called for each upstream of each new table."""
        if upstream.graph:
            return GraphRouter(upstream.graph, self._client).send
        if upstream.batcher:
            send = Batcher(upstream.batcher, send, tokens_are_checked=table.access is not None).send
        # The logger comes first, so that it sees each caller's own request and answer.
        if rule := upstream.logger:
            if rule.url not in self._sinks:
                self._sinks[rule.url] = EventSink(rule.url, table.name)
            send = RequestLogger(rule, self._pod_name, self._sinks[rule.url], send).send
        return send

    async def close(self) -> None:
        """Finish what is queued. This is called at shutdown, after the last request has been answered."""
        await asyncio.gather(*(sink.close() for sink in self._sinks.values()))
