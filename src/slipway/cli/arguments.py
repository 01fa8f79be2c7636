"""The command line's grammar. It imports almost nothing, so that --help is quick."""

import argparse
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from slipway import __version__
from slipway.cli.editor_arguments import add_editor_commands
from slipway.cli.gateway_arguments import add_gateway_arguments
from slipway.cli.install_arguments import add_installation_commands
from slipway.cli.life_arguments import add_life_commands
from slipway.cli.log_arguments import add_log_flags, add_stacks_flags
from slipway.cli.metric_arguments import add_metrics_arguments
from slipway.cli.run_arguments import FILES_HELP, CommandParser, add_request_arguments, add_run_arguments
from slipway.cli.serve_arguments import add_serve_arguments

# Flags of Kubeflow's operator. They are accepted so that its Deployment's arguments can stay as they are.
IGNORED_FLAGS = (
    "--controller-threads",
    "--kube-api-burst",
    "--kube-api-qps",
    "--pytorch-init-container-template-file",
    "--webhook-secret-name",
    "--webhook-server-port",
    "--webhook-service-name",
    "--zap-devel",
    "--zap-encoder",
    "--zap-log-level",
    "--zap-stacktrace-level",
    "--zap-time-encoding",
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="slipway",
        description="Trains and serves models from Kubeflow's and KServe's YAML, here or on Kubernetes.",
        epilog="Exit codes: 0 success, 1 a workload failed, 2 bad input or usage.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"slipway {__version__}")
    _add_scope(parser, None)
    commands = parser.add_subparsers(metavar="COMMAND", required=True, parser_class=CommandParser)

    command = partial(_add_command, commands)
    _add_file_commands(command)
    add_serve_arguments(command("serve", "serve:serve", "serve a model, here or on a cluster"))
    _add_chat(command("chat", "chat:chat", "talk to a served model", results=""))
    _add_reading_commands(command)
    add_life_commands(command)
    _add_ui(command("ui", "ui:ui", "open the dashboard", results=""))
    summary = "run the controller, in a pod or from a kubeconfig"
    _add_operator(command("operator", "operator:operate", summary, results=""))
    summary = "stand in front of a served model; the operator and `run` start this themselves"
    add_gateway_arguments(command("gateway", "gateway:gateway", summary, results=""), _port)
    add_installation_commands(command)
    add_editor_commands(command)
    return parser


def _add_command(
    commands: Any, name: str, handler: str, summary: str, *, results: str = "text"
) -> argparse.ArgumentParser:
    """Declare a command. `handler` is MODULE:FUNCTION in this package, and is imported only if it is run.

    `results` is the format that it prints unless given `-o json`. If that is empty, it has no -o.
    """
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
    )
    parser.set_defaults(handler=handler)
    # As with kubectl, these may come before the command or after it.
    _add_scope(parser, argparse.SUPPRESS)
    if results:
        parser.add_argument(
            "-o", "--output", choices=[results, "json"], default=results, help="format of the result"
        )
    return parser


def _add_file_commands(command: Callable[..., argparse.ArgumentParser]) -> None:
    add_run_arguments(
        command("run", "run:run", "run a command or files, here or on a cluster, and follow it")
    )

    check = command("check", "files:check", "validate the files, with no cluster")
    check.add_argument("files", nargs="+", metavar="FILE", help=FILES_HELP)

    render = command("render", "files:render", "print the objects that a cluster would get", results="yaml")
    add_request_arguments(render)
    _add_settings(render)

    convert = command("convert", "convert:convert", "rewrite Kubeflow v1 jobs as TrainJobs", results="yaml")
    convert.add_argument("files", nargs="+", metavar="FILE", help=FILES_HELP)


def _add_reading_commands(command: Callable[..., argparse.ArgumentParser]) -> None:
    listing = command("list", "list:list_workloads", "list what exists")
    listing.add_argument("-A", "--all-namespaces", action="store_true", help="look in every namespace")
    logs = command("logs", "logs:logs", "print the logs of every replica", results="")
    logs.add_argument("name", metavar="NAME", help="NAME or KIND/NAME")
    logs.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    add_log_flags(logs)
    why = command("why", "why:why", "say why something waits or has failed")
    why.add_argument("name", metavar="NAME", help="NAME or KIND/NAME")
    add_metrics_arguments(
        command("metrics", "metrics:metrics", "draw and compare training curves", results="")
    )
    stacks = command("stacks", "stacks:stacks", "print the Python stack of every rank, to explain a hang")
    stacks.add_argument("name", metavar="NAME", help="NAME or KIND/NAME")
    add_stacks_flags(stacks)
    for parser in (listing, logs, why, stacks):
        parser.add_argument("--local", action="store_true", help="read this folder's runs, not the cluster")


def _add_scope(parser: argparse.ArgumentParser, default: Any) -> None:
    parser.add_argument(
        "-n", "--namespace", type=_namespace, default=default, help="the namespace to work in"
    )
    parser.add_argument("--context", default=default, help="the kubeconfig context to use")
    parser.add_argument("--kubeconfig", default=default, metavar="FILE", help="instead of $KUBECONFIG")


def _add_settings(parser: argparse.ArgumentParser) -> None:
    _add_serving_settings(parser)
    add = parser.add_argument
    add(
        "--clean-pod-policy",
        choices=["None", "Running", "All"],
        default="",
        help="for jobs that set none (default: stop pods that have nothing left to do, and keep them)",
    )
    add(
        "--job-default",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="for jobs without that slipway.dev/ annotation, as in restart=gang",
    )
    add(
        "--cluster-domain",
        metavar="DOMAIN",
        help="appended to TF_CONFIG's and MPI's hosts (default: $CUSTOM_CLUSTER_DOMAIN)",
    )
    add(
        "--gang-scheduler-name",
        "--gang-scheduling",
        default="",
        metavar="NAME",
        help="give jobs PodGroups: volcano, or the name of a scheduler-plugins scheduler",
    )
    add(
        "--mpi-kubectl-delivery-image",
        default="",
        metavar="IMAGE",
        help="copies kubectl to $TARGET_DIR for MPIJob v1 (default: Slipway's own)",
    )
    add(
        "--pytorch-init-container-image",
        default="",
        metavar="IMAGE",
        help="workers wait in it for the master's name",
    )
    add(
        "--pytorch-init-container-max-tries",
        type=_at_least(1),
        default=900,
        metavar="N",
        help="2 s apart (default 900)",
    )


def _add_serving_settings(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--storage-image", metavar="IMAGE", help="fetches models and data in pods (default: Slipway's own)")
    add("--runtime-image", action="append", default=[], metavar="KEY=IMAGE", help="for a built-in runtime")
    add(
        "--ingress-domain",
        type=_domain,
        default="",
        metavar="DOMAIN",
        help="give each service a host under it, and a route from outside (default: none)",
    )
    add("--ingress-class", default="", metavar="NAME", help="default: the cluster's")
    add("--disable-ingress-creation", action="store_true", help="make no Ingress and no HTTPRoute")
    add(
        "--gateway",
        type=_gateway,
        default="",
        metavar="NAMESPACE/NAME",
        help="make HTTPRoutes on it, not Ingresses",
    )
    add("--url-scheme", choices=["http", "https"], default="http", help="of the URLs in status")
    _add_profile_namespace(parser)


def _add_profile_namespace(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--profile-namespace",
        default="opendatahub",
        metavar="NAME",
        help="holds shared hardware profiles and LLM configs (default opendatahub)",
    )


def _add_chat(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", metavar="NAME", help="a service running from this folder, or else on the cluster"
    )
    message = parser.add_argument(
        "message",
        nargs="+",
        default=[],
        metavar="MESSAGE",
        help="default: standard input, or a conversation at a terminal",
    )
    # With nargs="*", Python 3.11 takes the message for empty if a flag comes between it and the name.
    message.required = False
    parser.add_argument("--system", metavar="TEXT", help="the system prompt")
    parser.add_argument("--max-tokens", type=_at_least(1), metavar="N", help="the longest answer")
    parser.add_argument("--temperature", type=float, metavar="T", help="0 always gives the likeliest answer")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--local", action="store_true", help="look only among this folder's runs")
    where.add_argument("--cluster", action="store_true", help="look only on the cluster")


def _add_ui(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-browser", action="store_true", help="only print the link")
    parser.add_argument("--port", type=_port, default=0, help="default: any that is free")
    _add_profile_namespace(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--local", action="store_true", help="show this folder's runs, not the cluster")
    mode.add_argument("--shared", action="store_true", help="act with each caller's bearer token, not as you")


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError("write a number up to 65535")
    return int(text)


def _seconds(text: str) -> float:
    """Parse a duration in Go's notation."""
    units = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
    part = r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h)"
    if not re.fullmatch(f"(?:{part})+", text):
        raise argparse.ArgumentTypeError("write a time such as 500ms, 15s or 1m30s")
    return round(sum(float(number) * units[unit] for number, unit in re.findall(part, text)), 6)


def _gateway(text: str) -> str:
    if text and (text.count("/") != 1 or not all(text.split("/"))):
        raise argparse.ArgumentTypeError("write it as NAMESPACE/NAME")
    return text


def _add_operator(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _add_settings(parser)
    where = "(default: port {} of every interface in a pod, of loopback elsewhere; 0 turns it off)"
    add("--metrics-bind-address", metavar="HOST:PORT", help=f"serves /metrics {where.format(8080)}")
    add(
        "--health-probe-bind-address",
        metavar="HOST:PORT",
        help=f"serves /healthz and /readyz {where.format(8081)}",
    )
    _add_leader_election(parser)
    add(
        "--disable-job-set-definition",
        action="store_true",
        help="add no stand-in for JobSet's CRD, though Kueue exits without one",
    )
    add(
        "--concurrency",
        type=_at_least(1),
        default=32,
        metavar="N",
        help="writes in flight at once (default 32)",
    )
    add("--components", metavar="A,B", help="the parts to run (default: all)")
    add(
        "--enable-scheme",
        action="append",
        default=[],
        metavar="KIND",
        help="run only these kubeflow.org jobs",
    )
    add(
        "--application",
        default="",
        metavar="NAME",
        help="make an Application that stands for this installation",
    )
    add(
        "--allow-manifests-from",
        action="append",
        default=[],
        metavar="URL",
        help="a prefix that devFlags may load from",
    )
    for flag in IGNORED_FLAGS:
        # Whatever value it is given, only the flag's name is kept.
        add(
            flag,
            dest="ignored_flags",
            action="append",
            default=[],
            nargs="?",
            const=flag,
            type=_always(flag),
            help=argparse.SUPPRESS,
        )
    add("--log-level", choices=["debug", "info", "warning", "error"], default="info")


def _add_leader_election(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--leader-elect",
        nargs="?",
        type=_boolean,
        const=True,
        default=False,
        metavar="BOOL",
        help="work only while holding a Lease",
    )
    add("--leader-election-id", default="slipway", metavar="NAME", help="the Lease's name (default slipway)")
    add("--leader-election-namespace", metavar="NAME", help="default: the pod's, or the context's")
    for flag, default, meaning in (
        (
            "--leader-elect-lease-duration",
            "15s",
            "a standby takes a Lease that was not renewed for this long",
        ),
        ("--leader-elect-renew-deadline", "10s", "a leader that could not renew for this long stops writing"),
        ("--leader-elect-retry-period", "2s", "the time between renewals"),
    ):
        add(flag, type=_seconds, default=default, metavar="TIME", help=f"{meaning} (default {default})")


def _always(value: str) -> Callable[[str], str]:
    return lambda _text: value


def _at_least(minimum: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(text)

    return number


def _boolean(text: str) -> bool:
    if text not in ("true", "false"):
        raise argparse.ArgumentTypeError("must be true or false")
    return text == "true"


def _domain(text: str) -> str:
    label = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
    if text and not re.fullmatch(rf"{label}(\.{label})*", text):
        raise argparse.ArgumentTypeError("write a DNS name in lower case, such as models.example.com")
    return text


def _namespace(text: str) -> str:
    if len(text) > 63 or text.strip("abcdefghijklmnopqrstuvwxyz0123456789-"):
        raise argparse.ArgumentTypeError("use up to 63 lower-case letters, digits and dashes")
    return text
