"""Forward proxies on loopback. Whatever name they are asked for, they lead to one local port."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager


class _Tunnel(socketserver.StreamRequestHandler):
    rbufsize = 0

    def relay(self):
        with socket.create_connection(("127.0.0.1", self.server.port_behind)) as behind:
            other = {behind: self.connection, self.connection: behind}
            while True:
                for source in select.select(list(other), [], [])[0]:
                    if not (data := source.recv(65_536)):
                        return
                    other[source].sendall(data)

    def read(self, count):
        return self.connection.recv(count, socket.MSG_WAITALL)


class Http(_Tunnel):
    """Answers CONNECT, and refuses any caller who brings a password."""

    def handle(self):
        self.server.asked.append(self.rfile.readline().split()[1].decode().partition(":")[0])
        headers = b"".join(iter(self.rfile.readline, b"\r\n"))
        if b"Proxy-Authorization" in headers:
            self.wfile.write(b"HTTP/1.1 407 Wrong password\r\nContent-Length: 0\r\n\r\n")
            return
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.relay()


class Socks(_Tunnel):
    """SOCKS 5 with no password, for callers who leave the name to it."""

    def handle(self):
        version, methods = self.read(2)
        assert version == 5
        self.read(methods)
        self.wfile.write(b"\x05\x00")
        *_, address_type, length = self.read(5)
        assert address_type == 3
        self.server.asked.append(self.read(length + 2)[:length].decode())
        self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        self.relay()


@contextmanager
def tunnel(protocol, port_behind):
    """Yields the server, whose `asked` lists the hosts that callers wanted."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), protocol) as server:
        server.daemon_threads = True
        server.block_on_close = False
        server.port_behind = port_behind
        server.asked = []
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server
        finally:
            server.shutdown()
