from typing import TYPE_CHECKING

# The API imports modules that import this one. Under this condition, mypy looks at those first.
if TYPE_CHECKING:
    from slipway.sdk import SlipwayError as SlipwayError
    from slipway.sdk import WorkloadFailedError as WorkloadFailedError
    from slipway.sdk import WorkloadHandle as WorkloadHandle
    from slipway.sdk import get as get
    from slipway.sdk import list as list  # noqa: A004
    from slipway.sdk import run as run
    from slipway.sdk import serve as serve

__version__: str
