"""Ranks on one machine do not listen on its network."""

import os

from tests.builders import job, mpi_job, role

# The addresses at which this very process listens.
LISTENING = """
import os, socket
def listening():
    for name in os.listdir("/proc/self/fd"):
        try:
            with socket.socket(fileno=os.dup(int(name))) as each:
                if each.family != socket.AF_UNIX and each.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                    yield each.getsockname()[0]
        except OSError:
            pass
"""


def test_gloo_stays_on_loopback_whichever_interface_the_manifest_names(folder):
    program = LISTENING + "import torch.distributed as d; d.init_process_group('gloo'); d.barrier()\n"
    program += (
        "print('listens at', *set(listening()), 'and NCCL on', os.environ['NCCL_SOCKET_IFNAME']); d.barrier()"
    )
    env = [{"name": f"{library}_SOCKET_IFNAME", "value": "eth7"} for library in ("GLOO", "NCCL")]
    rank = role(1, "Never", command=["python", "-c", program], env=env)
    result = folder.run(job(Master=rank, Worker=rank))
    assert "[job-worker-0] listens at 127.0.0.1 and NCCL on lo\n" in result.stdout, result.stdout
    assert "GLOO_SOCKET_IFNAME is set to lo" in result.stderr


def test_open_mpis_ranks_do_not_listen_at_all(folder, open_mpi):
    program = (
        LISTENING + "from mpi4py import MPI; print('listeners:', MPI.COMM_WORLD.allgather([*listening()]))"
    )
    launcher = role(1, "Never", command=["mpirun", "--allow-run-as-root", "python", "-c", program])
    env = os.environ | {"PATH": f"{open_mpi}:{os.environ['PATH']}"}
    manifest = mpi_job("v2beta1", launcher=launcher, run_policy={"backoffLimit": 0})
    assert "listeners: [[], []]" in folder.run(manifest, env=env).stdout
