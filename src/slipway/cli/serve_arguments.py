"""The grammar of `slipway serve`. It imports almost nothing, so that --help is quick."""

import argparse

from slipway.cli.life_arguments import add_start_flags
from slipway.cli.run_arguments import add_engine_arguments


def add_serve_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SOURCE [flags] [-- ARGUMENT ...]"
    parser.epilog = "What follows -- goes to the model server."
    parser.set_defaults(words=[])
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a model's folder or file, or a URI such as hf://OWNER/MODEL")
    add("--name", help="default: made from the source's")
    add("--port", type=int, metavar="N", help="answer on this port of 127.0.0.1 (default: any that is free)")
    add("--format", help="such as huggingface, gguf or sklearn (default: told from the files or the URI)")
    add("--runtime", metavar="NAME", help="the model server (default: the best one for the format)")
    add("-e", "--env", action="append", default=[], metavar="KEY=VALUE", help="set a variable")
    add("--gpus", type=int, metavar="N", help="for the server")
    add("--cpu", metavar="CORES", help="such as 4 or 500m")
    add("--memory", metavar="SIZE", help="such as 16Gi")
    add("--auth", action="store_true", help="answer only callers with a token, and say how to get one")
    add(
        "--cluster", action="store_true", help="serve on the kubeconfig's cluster, and wait until it is ready"
    )
    add(
        "--stage",
        metavar="URI",
        help="send a local model to the cluster through this bucket; needed past 8 MiB",
    )
    add_start_flags(parser)
    add_engine_arguments(parser)
    add("--dry-run", action="store_true", help="print the InferenceService, and start nothing")
