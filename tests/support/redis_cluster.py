"""A real Redis Cluster on loopback."""

import contextlib
import itertools

from support.farm import wait_for
from support.redis_server import RedisServer, free_port

SLOTS = 16384


def cluster(node, *words):
    """The reply as Redis gave it."""
    return node.client.execute_command("CLUSTER", *words)


class RedisCluster(contextlib.ExitStack):
    """Three masters. `config` and `how` are for each `RedisServer`, and `spares` join with no slots."""

    def __init__(self, *config, spares=0, host="127.0.0.1", **how):
        super().__init__()
        try:
            self._start(config, spares, host, how)
        except BaseException:
            self.close()
            raise

    def _start(self, config, spares, host, how):
        config = ("cluster-enabled yes", *config, *(["tls-cluster yes"] if how.get("tls") else []))
        self.nodes, buses = [], []
        for epoch in range(1, 4 + spares):
            buses.append(free_port())
            self.nodes.append(self.enter_context(RedisServer(f"cluster-port {buses[-1]}", *config, host=host, **how)))
            cluster(self.nodes[-1], "SET-CONFIG-EPOCH", epoch)
        self.masters, self.spares = self.nodes[:3], self.nodes[3:]
        self.slots = {node: range(i * SLOTS // 3, (i + 1) * SLOTS // 3) for i, node in enumerate(self.masters)}
        for node, slots in self.slots.items():
            cluster(node, "ADDSLOTSRANGE", slots[0], slots[-1])
        for node, (other, bus) in itertools.product(self.nodes, zip(self.nodes, buses, strict=True)):
            if node is not other:
                cluster(node, "MEET", host, other.port, bus)
        wanted = (b"cluster_state:ok", b"cluster_known_nodes:%d\r" % len(self.nodes))
        wait_for(lambda: all(line in cluster(node, "INFO") for node in self.nodes for line in wanted))
        self.url = self.nodes[0].url.replace("://", "+cluster://")
