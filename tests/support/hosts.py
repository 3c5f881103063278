"""Several hosts on one machine: network namespaces, joined by a switch. The machine's own network is not touched."""

import contextlib
import ctypes
import os
import shutil
import subprocess

from support.farm import wait_for

CLONE_NEWNS = 0x20000
CLONE_NEWNET = 0x40000000


def hosts_are_possible():
    tools = all(map(shutil.which, ("ip", "unshare", "nsenter")))
    return tools and subprocess.run(["unshare", "--net", "true"], capture_output=True, check=False).returncode == 0


def move_to(namespace):
    """Moves the calling thread, and the threads that it starts later, to a host's `namespace`."""
    with open(namespace) as file:
        assert ctypes.CDLL(None).setns(file.fileno(), CLONE_NEWNET) == 0


def leave_the_network():
    """Gives the calling thread, and what it starts later, nothing but a loopback of their own."""
    assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def mount_privately(*arguments):
    """Only the calling thread, and what it starts later, see the mount."""
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "--no-mtab", *map(str, arguments)], check=True)


class Host:
    def __init__(self, address=None):
        self.address = address
        self.holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
        self.namespace = f"/proc/{self.holder.pid}/ns/net"
        #: Runs a command on this host.
        self.prefix = ("nsenter", f"--net={self.namespace}")
        wait_for(lambda: os.readlink(self.namespace) != os.readlink("/proc/self/ns/net"))

    def ip(self, *commands):
        subprocess.run([*self.prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Network(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self._hosts = []
        self._switch = self._keep(Host())
        self._switch.ip("link add switch type bridge", "link set switch up")

    def host(self):
        host = self._keep(Host(f"192.0.2.{len(self._hosts) + 1}"))
        self._hosts.append(host)
        self._switch.ip(f"link add {self._port(host)} up type veth peer name eth0 netns {host.holder.pid}")
        host.ip("link set lo up", f"address add {host.address}/24 dev eth0", "link set eth0 up")
        self.heal(host)
        return host

    def cut_off(self, host):
        """Its packets vanish, and nobody is told."""
        self._switch.ip(f"link set {self._port(host)} nomaster")

    def heal(self, host):
        self._switch.ip(f"link set {self._port(host)} master switch")

    def _port(self, host):
        return f"port{self._hosts.index(host)}"

    def _keep(self, host):
        self.enter_context(host.holder)
        return host
