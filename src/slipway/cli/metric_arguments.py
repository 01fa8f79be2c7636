"""The grammar of `metrics`. It imports almost nothing, so that --help is quick."""

import argparse


def add_metrics_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="+", metavar="NAME", help="NAME or KIND/NAME; several are compared")
    add("-m", "--metric", action="append", default=[], metavar="NAME", help="only this one; may be repeated")
    add("-r", "--replica", default="", help="only this one: a pod's name, or as in worker-1")
    add("-o", "--output", choices=["text", "json", "csv"], default="text", help="format of the result")
    add("--local", action="store_true", help="read this folder's runs, not the cluster")
