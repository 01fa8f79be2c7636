"""The flags of `slipway gateway`."""

import argparse
from collections.abc import Callable


def add_gateway_arguments(parser: argparse.ArgumentParser, port: Callable[[str], int]) -> None:
    role = parser.add_mutually_exclusive_group(required=True)
    role.add_argument(
        "--table", metavar="CONFIGMAP", help="follow this ConfigMap, and the pods that it names"
    )
    role.add_argument("--guard", action="store_true", help="check tokens for the server in this pod")
    role.add_argument("--socket", metavar="PATH", help="follow a local run, and listen on loopback only")
    parser.add_argument(
        "--admin-port", type=port, metavar="PORT", help="serves /readyz, /healthz and /metrics (default 9090)"
    )
