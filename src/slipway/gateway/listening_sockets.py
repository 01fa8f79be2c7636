"""Finds the TCP ports that are open in this pod, whose containers share one network namespace."""

import ipaddress
import struct
from pathlib import Path
from typing import NamedTuple

_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_LISTEN_STATE = "0A"


class ListeningSocket(NamedTuple):
    """An address and a port at which some process takes connections."""

    address: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int


def listening_sockets() -> list[ListeningSocket]:
    # psutil would build a record for each of a busy pod's thousands of connections, and search every process.
    # The second table is missing where IPv6 is switched off.
    rows = (line.split(maxsplit=4) for table in _TABLES if table.exists() for line in _lines(table))
    return [_socket(row[1]) for row in rows if row[3] == _LISTEN_STATE]


def _lines(table: Path) -> list[str]:
    return table.read_text().splitlines()[1:]


def _socket(local_address: str) -> ListeningSocket:
    digits, _, port = local_address.partition(":")
    # The kernel prints each 32-bit word of the address as a number in the machine's own byte order.
    words = [int(digits[start : start + 8], 16) for start in range(0, len(digits), 8)]
    address = ipaddress.ip_address(struct.pack(f"={len(words)}I", *words))
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    return ListeningSocket(address, int(port, 16))
