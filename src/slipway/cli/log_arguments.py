"""The grammar of `logs` and `stacks`. It imports almost nothing, so that --help is quick."""

import argparse


def add_log_flags(parser: argparse.ArgumentParser) -> None:
    _add_replica(parser)
    add = parser.add_argument
    add("--attempt", type=_count, metavar="N", help="only this attempt of the job; the first is 0")
    add("--tail", type=_count, metavar="N", help="only the last N lines of each container")
    add("--timestamps", action="store_true", help="begin each line with its time, in UTC")


def add_stacks_flags(parser: argparse.ArgumentParser) -> None:
    _add_replica(parser)
    add = parser.add_argument
    add("--image", default="", help="Slipway's image on the cluster (default: the operator's)")
    add("--sudo", action="store_true", help="for a local run, run py-spy as root")


def _add_replica(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-r", "--replica", default="", help="only this one: a pod's name, or as in worker-1")


def _count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) > 10**9:
        raise argparse.ArgumentTypeError("write a whole number, from 0 to a billion")
    return int(text)
