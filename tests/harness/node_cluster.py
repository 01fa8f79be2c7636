"""A real one-node cluster: the control plane, a scheduler, kubelet, containerd, kube-proxy and CoreDNS."""

import json
import os
import secrets
import sys
from pathlib import Path
from typing import Self

from tests.harness import CHECKOUT, UnavailableError, cgroups, downloads, images
from tests.harness.commands import run
from tests.harness.control_plane import SERVICE_RANGE, ControlPlane
from tests.harness.isolation import isolate_network

NODE_NAME = "node"
NODE_ADDRESS = "10.244.0.1"
POD_RANGE = "10.244.0.0/16"
BRIDGE = "pods"

# No daemon here may lower an OOM score: that needs CAP_SYS_RESOURCE, which root may lack.
CONTAINERD_CONFIG = """\
version = 2
root = "{images}"
disabled_plugins = ["io.containerd.internal.v1.opt"]

[grpc]
address = "{folder}/containerd.sock"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{programs}/lib/cni"
conf_dir = "{folder}/cni"
"""

COREFILE = """\
cluster.local in-addr.arpa {{
  bind {address}
  kubernetes cluster.local in-addr.arpa {{
    kubeconfig kubeconfig test
  }}
}}
. {{
  bind {address}
  template ANY ANY {{
    rcode NXDOMAIN
  }}
}}
"""


class NodeCluster(ControlPlane):
    """Runs for the length of a `with` block, one to a process at a time. Needs Linux and root.

    The node shares the caller's network, which makes pods and Services reachable. Entering the block
    moves the caller to a private network for good: download first, with `NodeCluster.download_images()`.
    """

    def __init__(self, *, controller_qps: int = 1000) -> None:
        self._node_programs = downloads.node_programs()
        super().__init__(controller_qps=controller_qps)

    def __enter__(self) -> Self:
        if not isolate_network():
            raise UnavailableError("a Kubernetes node needs a network namespace")
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        run("ip", "link", "delete", BRIDGE)
        run("ip", "link", "delete", "plug")

    @staticmethod
    def download_images() -> None:
        """Fetches what `import_operator_image` needs."""
        downloads.node_programs()
        downloads.wheelhouse()
        images.debian_layer()

    def import_image(self, archive: Path) -> None:
        """Puts the image in a `docker save` archive on the node. Pods use it unless its tag is `latest`."""
        self._images("import", archive)

    def tag_image(self, name: str, alias: str) -> None:
        # containerd keeps names in full, and a short one is of the registry that it implies.
        (full,) = (each for each in self._images("list", "--quiet").split() if each.endswith(f"/{name}"))
        self._images("tag", full, f"{full.partition('/')[0]}/{alias}")

    def import_operator_image(self) -> str:
        """Builds the Containerfile from the present source, puts it on the node and returns its name."""
        name = f"localhost/slipway:{secrets.token_hex(4)}"
        archive = self.folder / "operator.tar"
        images.build_operator_archive(archive, name)
        self.import_image(archive)
        archive.unlink()
        return name

    def _images(self, *arguments: object) -> str:
        return run("ctr", f"--address={self._socket}", "--namespace=k8s.io", "images", *arguments).stdout

    @property
    def _socket(self) -> Path:
        return self.folder / "containerd.sock"

    def _apiserver_address_flags(self) -> list[str]:
        return [f"--advertise-address={NODE_ADDRESS}", "--kubelet-preferred-address-types=InternalIP"]

    def _start(self) -> None:
        self._make_bridge()
        super()._start()
        self._launch("kube-scheduler", "--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0")
        self._write_node_config()
        for cgroup in cgroups.paths(self.folder.name):
            self._daemons.remove_cgroup_at_exit(cgroup)
        path = os.pathsep.join([str(self._node_programs / "bin"), os.environ["PATH"]])
        env = os.environ | {"PATH": path, "PYTHONPATH": str(CHECKOUT)}
        self._daemons.start("node", sys.executable, "-m", "tests.harness.node_init", self.folder, env=env)
        self._daemons.wait_until(self._socket.exists, "containerd")
        images.write_pause_archive(self.folder / "pause.tar")
        self.import_image(self.folder / "pause.tar")
        self._daemons.wait_until(self._node_takes_pods, "the node")

    def _node_takes_pods(self) -> bool:
        # A node is born with a not-ready taint, which goes a moment after it reports Ready.
        return any(not node["spec"].get("taints") for node in self.get("nodes")["items"])

    def _make_bridge(self) -> None:
        # The veth pair gives the bridge a carrier before any pod does. Without a MAC address of its own,
        # a bridge borrows a port's, and changes it as pods come and go.
        commands = f"""
            link add {BRIDGE} address 02:00:00:00:00:01 type bridge
            address add {NODE_ADDRESS}/16 dev {BRIDGE}
            link add plug type veth peer name plug-peer
            link set plug master {BRIDGE} up
            link set plug-peer up
            link set {BRIDGE} up
            route add {SERVICE_RANGE} dev {BRIDGE}
        """
        run("ip", "-batch", "-", input=commands.strip() + "\n")

    def _image_store(self) -> Path:
        # The node's /run is in memory, where images unpack and go faster, but they take 4 GiB.
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return Path("/run/images") if memory >= 15 << 30 else self.folder / "containerd"

    def _write_node_config(self) -> None:
        folder = self.folder
        bridge = {
            "type": "bridge",
            "bridge": BRIDGE,
            "isDefaultGateway": True,
            "hairpinMode": True,
            "ipam": {"type": "host-local", "subnet": POD_RANGE},
        }
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": f"unix://{self._socket}",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "oomScoreAdj": 0,
            "failSwapOn": False,
            "clusterDNS": [NODE_ADDRESS],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "podLogsDir": str(folder / "pod-logs"),
            # An image cannot be pulled again, so a full disk must not cost us any.
            "evictionHard": {"memory.available": "100Mi"},
            "imageGCHighThresholdPercent": 100,
            "volumePluginDir": str(folder / "volume-plugins"),
        }
        as_node = ["--kubeconfig=kubeconfig", f"--hostname-override={NODE_NAME}"]
        daemons = [
            ["containerd", "--config=containerd.toml"],
            [
                "kubelet",
                *as_node,
                "--config=kubelet.json",
                f"--root-dir={folder}/kubelet",
                f"--node-ip={NODE_ADDRESS}",
            ],
            [
                "kube-proxy",
                *as_node,
                f"--cluster-cidr={POD_RANGE}",
                "--conntrack-max-per-core=0",
                "--oom-score-adj=0",
            ],
            ["coredns", "-conf", "Corefile"],
        ]
        files = {
            "containerd.toml": CONTAINERD_CONFIG.format(
                folder=folder, images=self._image_store(), pause=images.PAUSE, programs=self._node_programs
            ),
            "cni/pods.conflist": json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}),
            "kubelet.json": json.dumps(kubelet),
            "Corefile": COREFILE.format(address=NODE_ADDRESS),
            "node.json": json.dumps(daemons),
        }
        (folder / "cni").mkdir()
        for name, text in files.items():
            (folder / name).write_text(text)
