"""Keeps the traffic between ranks on this machine, through each library's own settings."""

import sys
from collections.abc import Mapping, Sequence

_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
_MPI_INCLUDE = "btl_tcp_if_include"
_MPI_EXCLUDE = "btl_tcp_if_exclude"

_SETTINGS = {
    "GLOO_SOCKET_IFNAME": _INTERFACE,
    "NCCL_SOCKET_IFNAME": _INTERFACE,
    # TensorPipe, which carries torch.distributed.rpc.
    "TP_SOCKET_IFNAME": _INTERFACE,
    # Open MPI's TCP transport listens on every interface whichever it is told to use, so ranks share memory.
    "OMPI_MCA_btl": "^tcp",
    # For a command line that turns TCP back on.
    f"OMPI_MCA_{_MPI_INCLUDE}": _INTERFACE,
}


def on_loopback(environment: Mapping[str, str], command: Sequence[str]) -> dict[str, str]:
    """Add the settings. They override the user's, since an interface in a manifest is a cluster's."""
    result = {**environment, **_SETTINGS}
    # Open MPI takes a list to include or a list to exclude, but not both.
    result.pop(f"OMPI_MCA_{_MPI_EXCLUDE}", None)
    if any(_MPI_EXCLUDE in word for word in command):
        del result[f"OMPI_MCA_{_MPI_INCLUDE}"]
    return result


def notes(variables: Mapping[str, str]) -> list[str]:
    """Tell the user which of a container's own variables are overridden."""
    overridden = sorted(variables.keys() & _SETTINGS.keys())
    return [f"{name} is set to {_SETTINGS[name]}, since every rank is on this machine" for name in overridden]
