import json
from contextlib import contextmanager

from slipway.registry.components import OPTIONAL_ROLES


def grant(namespace, name):
    """Gives the installed operator one of its optional roles in a Team's or a Project's namespace."""
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}}
    namespace.apply(role | {"rules": OPTIONAL_ROLES[name]})
    namespace.kubectl(
        "create", "rolebinding", name, f"--role={name}", "--serviceaccount=slipway-system:slipway"
    )


@contextmanager
def revoked(cluster, name):
    """Takes from the installed operator an optional role that is on by default."""
    binding = cluster.get(f"clusterrolebinding/slipway-{name}")
    cluster.kubectl("delete", f"clusterrolebinding/slipway-{name}")
    try:
        yield
    finally:
        del binding["metadata"]["resourceVersion"]
        cluster.kubectl("create", "--filename=-", input=json.dumps(binding))
