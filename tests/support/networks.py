"""What stands between a client and its farm: a resolver and a proxy, both on loopback."""

import contextlib
import ipaddress
import select
import socket
import struct
import threading

from support.hosts import leave_the_network, mount_privately


class Resolver:
    """Cuts the calling thread off from the network, and answers its lookups from `names`."""

    def __init__(self, directory):
        #: Lists of addresses. Other names do not exist.
        self.names = {}
        #: Questions about these get no answer.
        self.ignored = set()
        leave_the_network()
        files = {"resolv.conf": "nameserver 127.0.0.1\noptions timeout:30\n", "nsswitch.conf": "hosts: dns\n"}
        for name, text in files.items():
            (directory / name).write_text(text)
            mount_privately("--bind", directory / name, f"/etc/{name}")
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 53))
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        while True:
            query, asker = self._socket.recvfrom(512)
            labels, at = [], 12
            while length := query[at]:
                labels.append(query[at + 1 : at + 1 + length].decode())
                at += 1 + length
            name, kind = ".".join(labels), int.from_bytes(query[at + 1 : at + 3])
            if name in self.ignored:
                continue
            addresses = [ipaddress.ip_address(each).packed for each in self.names.get(name, ())]
            answers = [
                struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(address)) + address
                for address in addresses
                if len(address) == {1: 4, 28: 16}.get(kind)
            ]
            header = struct.pack("!HHHHH", 0x8180 if name in self.names else 0x8183, 1, len(answers), 0, 0)
            self._socket.sendto(query[:2] + header + query[12 : at + 5] + b"".join(answers), asker)


class Proxy(contextlib.ExitStack):
    """Passes connections on to a coordinator. It closes the first `closes` of them, after sending `reply`."""

    def __init__(self, coordinator=None, closes=0, reply=b""):
        super().__init__()
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.callback(self._listener.shutdown, socket.SHUT_RDWR)
        self.url = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        self.connections = 0
        self._forgotten = 0
        threading.Thread(target=self._accept, args=(coordinator, closes, reply), daemon=True).start()

    def forget(self):
        """As a NAT does: the open connections carry nothing more, and neither end is told."""
        self._forgotten = self.connections

    def _accept(self, coordinator, closes, reply):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self.connections += 1
                if self.connections > closes:
                    far = socket.create_connection(("127.0.0.1", int(coordinator.url.rpartition(":")[2])))
                    threading.Thread(target=self._relay, args=(near, far, self.connections), daemon=True).start()
                    continue
                with near:
                    near.recv(64)
                    near.sendall(reply)

    def _relay(self, near, far, number):
        with near, far, contextlib.suppress(OSError):
            while data := (source := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                if number > self._forgotten:
                    (far if source is near else near).sendall(data)
