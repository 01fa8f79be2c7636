"""Sends one call to one address, and gives back the answer as it arrives."""

import ssl

from slipway.gateway.calls import GatewayAnswer, GatewayCall, GatewayError


class NotSentError(GatewayError):
    """No connection could be made, so no byte of the request was sent and another pod may be tried."""

    def __init__(self, message: str) -> None:
        super().__init__(502, message)


class PodClient:
    """A pool of connections. Make it inside the event loop."""

    async def send(
        self,
        call: GatewayCall,
        origin: str,
        silence_seconds: float,
        tls: ssl.SSLContext | None = None,
        server_name: str | None = None,
    ) -> GatewayAnswer:
        """`origin` is a URL with no path, such as http://10.0.0.7:8080."""
        raise NotImplementedError

    async def close(self) -> None:
        raise NotImplementedError
