"""A data server resets one rank's download. The cause has the same words as its echo on the other rank.

report: https://github.com/kubeflow/mpi-operator/issues/40
replica: worker-0
error: "ConnectionResetError: [Errno 104]"
"""

import logging
import socket
import struct
import threading
import urllib.request

import torch
from torch import distributed


def serve_shards(listener, is_overloaded):
    while True:
        with listener.accept()[0] as connection:
            connection.recv(4096)
            if is_overloaded:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            else:
                connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n1 2 3 4")


def download(address, tries=3):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for attempt in range(1, tries):
        try:
            return opener.open(address).read()
        except OSError as error:
            logging.warning("Download failed (%r), try %d of %d", error, attempt, tries)
    return opener.open(address).read()


distributed.init_process_group("gloo")
listener = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=serve_shards, args=(listener, distributed.get_rank() == 1), daemon=True).start()
distributed.barrier()
shard = download(f"http://127.0.0.1:{listener.getsockname()[1]}/shard-0")
distributed.all_reduce(torch.tensor([float(word) for word in shard.split()]))
