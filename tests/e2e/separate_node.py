"""A node on which nothing is installed, for tests that do the installing."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from slipway.planning.settings import OWN_IMAGE
from tests.harness import images, isolation
from tests.harness.node_cluster import NodeCluster


@contextmanager
def separate_node() -> Iterator[NodeCluster]:
    """In a network of its own, since the other tests' node may be running, with the same addresses.

    It holds the operator's image, under its default name. The archive of that is operator.tar in its folder.
    """
    with open("/proc/thread-self/ns/net") as network:
        isolation.isolate_network.cache_clear()
        try:
            with NodeCluster() as cluster:
                archive = cluster.folder / "operator.tar"
                images.build_operator_archive(archive, OWN_IMAGE)
                cluster.import_image(archive)
                yield cluster
        finally:
            assert ctypes.CDLL(None).setns(network.fileno(), isolation.CLONE_NEWNET) == 0
