"""Prints the stacks of the processes whose IDs are its arguments. It is run where they may be read."""

import sys

import msgspec

from slipway.stacks.reading import read_stacks

if __name__ == "__main__":
    print(msgspec.json.encode(read_stacks(map(int, sys.argv[1:]))).decode())
