"""Three replicas end within a second, and the one at fault writes nothing.

replicas: 3
replica: worker-1
error: ''
same_second: true
"""

import os
import select
import socket
import sys
import time

rank = int(os.environ["RANK"])
port = int(os.environ["MASTER_PORT"])
if rank == 0:
    server = socket.create_server(("", port))
    links = [server.accept()[0] for _ in range(2)]
    for link in links:
        link.send(b"go")
else:
    while True:
        try:
            links = [socket.create_connection((os.environ["MASTER_ADDR"], port))]
            break
        except OSError:
            time.sleep(0.3)
    links[0].recv(2)
if rank == 2:
    # Just after a second begins, so that Kubernetes gives all three the same time.
    time.sleep(2.05 - time.time() % 1)
    os._exit(3)
select.select(links, [], [])
sys.exit("RuntimeError: Connection closed by peer")
