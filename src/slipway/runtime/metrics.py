"""What /metrics reports."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics:
    """The Prometheus metrics of one server."""

    def __init__(self) -> None:
        registry = CollectorRegistry()
        self.registry = registry
        ProcessCollector(registry=registry)
        self.ready = Gauge("slipway_model_ready", "1 once the model is loaded.", registry=registry)
        self.requests = Counter(
            "slipway_model_requests",
            "Requests for completions or embeddings, by HTTP status; 499 if the client left first.",
            ["code"],
            registry=registry,
        )
        self.in_flight = Gauge(
            "slipway_model_requests_in_flight", "Requests being answered or waiting.", registry=registry
        )
        self.prompt_tokens = Counter("slipway_model_prompt_tokens", "Tokens read.", registry=registry)
        self.generated_tokens = Counter(
            "slipway_model_generated_tokens", "Tokens generated.", registry=registry
        )
        self.first_token = Histogram(
            "slipway_model_first_token_seconds",
            "Time from a request's arrival to its first token.",
            buckets=SECONDS,
            registry=registry,
        )
        self.duration = Histogram(
            "slipway_model_request_seconds",
            "Time from a request's arrival to its last token.",
            buckets=SECONDS,
            registry=registry,
        )
