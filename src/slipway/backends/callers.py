"""Makes the account that may call a protected service on a cluster, and asks for its tokens."""

from slipway.backends.base import Note
from slipway.client.client import ApiError, Client, path_of
from slipway.errors import UserError
from slipway.kube.objects import SERVICE_ACCOUNT, Child, Json, Workload
from slipway.registry.bundle import Bundle
from slipway.registry.kinds import SERVING_KINDS
from slipway.submission.attachments import is_generated
from slipway.submission.callers import AUTH_ANNOTATION, CALLER_RESOURCES, account_of, caller_objects

# The shortest life that the API server allows.
TOKEN_SECONDS = 600


class NoTokenError(ApiError):
    """A model asks for a token, and none could be had for its callers."""

    def __init__(self, cause: str, *, lacks_account: bool = False) -> None:
        super().__init__(403, f"it asks for a token, and {cause}")
        # `Backend.allow_callers` would mend that.
        self.lacks_account = lacks_account


async def refuse_to_open(client: Client, bundle: Bundle, namespace: str) -> None:
    """Serving a model again updates its service, and a forgotten `--auth` must not open it."""
    for document, workload in bundle.workloads:
        kind = SERVING_KINDS.get(workload.kind)
        if not (kind and is_generated(document)) or AUTH_ANNOTATION in workload.metadata.annotations:
            continue
        name = workload.metadata.name
        home = document.value["metadata"].get("namespace") or namespace
        existing = await client.get(path_of(kind.resource, home, name), Workload)
        if existing and existing.metadata.annotations.get(AUTH_ANNOTATION, "false").lower() != "false":
            raise UserError(f"{name} asks its callers for a token; add --auth, or --replace to serve it open")


async def allow_callers(client: Client, workload: Workload, note: Note) -> None:
    """What this creates is owned by the service, so no token outlives it. Others' objects are left alone."""
    namespace = workload.metadata.namespace
    owner = {key: workload.as_owner()[key] for key in ("apiVersion", "kind", "name", "uid")}
    for manifest in caller_objects(workload, namespace):
        resource = CALLER_RESOURCES[manifest["kind"]]
        name = manifest["metadata"]["name"]
        path = path_of(resource, namespace, name)
        existing = await client.get(path, Child)
        if existing and _is_left_by_a_namesake(existing, workload):
            await client.delete(path, existing.metadata.uid)
        elif existing:
            continue
        manifest["metadata"]["ownerReferences"] = [owner]
        await client.create(resource, manifest, Child)
        note(f"created {resource.kind} {name}")


async def request_token(client: Client, workload: Workload, seconds: int = TOKEN_SECONDS) -> str:
    account = account_of(workload)
    path = path_of(SERVICE_ACCOUNT, workload.metadata.namespace, account, "token")
    try:
        answer = await client.request("POST", path, Json, body={"spec": {"expirationSeconds": seconds}})
    except ApiError as error:
        if error.status == 404:
            raise NoTokenError(f"there is no ServiceAccount {account}", lacks_account=True) from None
        if error.status == 403:
            raise NoTokenError(f"you may not create one for the ServiceAccount {account}") from None
        raise
    return str(answer["status"]["token"])


def token_command(workload: Workload) -> str:
    return f"kubectl create token {account_of(workload)} -n {workload.metadata.namespace}"


def _is_left_by_a_namesake(child: Child, workload: Workload) -> bool:
    """The garbage collector is about to remove it, as after `--replace`."""
    owners = child.metadata.owner_references
    return bool(owners) and all(
        (owner.kind, owner.name) == (workload.kind, workload.metadata.name)
        and owner.uid != workload.metadata.uid
        for owner in owners
    )
