"""Finds where a path can be read on a cluster: in a running replica, or else on a claim."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath

from slipway.backends.copying.programs import MAX_COMPLAINT, Ended, Receiver
from slipway.backends.copying.reader import ClaimReading, reader_of
from slipway.backends.copying.transfer import NoSenderError, ReadDeniedError, transfer
from slipway.backends.orders import Copied, CopyOrder
from slipway.backends.replica_pods import ReplicaPod, read_replicas, running_container
from slipway.client.client import Client
from slipway.client.remote_command import ContainerAddress, NotStartedError, remote_command
from slipway.errors import UserError
from slipway.kube.objects import Json, Workload

_NOT_STARTED = 127


async def copy_from_cluster(client: Client, workload: Workload, order: CopyOrder) -> Copied:
    replicas = await read_replicas(client, workload, order.replica)
    with_claim = [replica for replica in replicas if _claim_reading(replica, order)]
    for replica in with_claim:
        if (order.container or replica.main) in replica.running_containers:
            # A reader from our own image may do what this one cannot.
            with suppress(NoSenderError, ReadDeniedError):
                return await _copy_from_replica(client, workload, [replica], order)
            break
    if with_claim and (reading := _claim_reading(with_claim[0], order)):
        return await _copy_from_claim(client, workload, reading, order)
    if not any(replica.running_containers for replica in replicas):
        raise UserError(_why_it_is_gone(workload, replicas, order))
    return await _copy_from_replica(client, workload, replicas, order)


async def _copy_from_replica(
    client: Client, workload: Workload, replicas: Sequence[ReplicaPod], order: CopyOrder
) -> Copied:
    address = running_container(workload, replicas, order.container)
    order.note(f"reading {order.path} in {address.pod}")
    return await transfer(partial(_run, client, address), order.path, order)


async def _copy_from_claim(
    client: Client, workload: Workload, reading: ClaimReading, order: CopyOrder
) -> Copied:
    async def copy_as(owner: tuple[int, int] | None) -> Copied:
        async with reader_of(client, workload, reading, owner, order.note) as address:
            return await transfer(partial(_run, client, address), reading.path, order)

    try:
        return await copy_as(None)
    except ReadDeniedError as denied:
        # The job's image chose its user, and no spec says which that was.
        order.note(f"{denied}; trying again as its owner, the user {denied.user}")
        return await copy_as((denied.user, denied.group))


def _claim_reading(replica: ReplicaPod, order: CopyOrder) -> ClaimReading | None:
    """Say how to read the path without the replica, if it is on one of the replica's claims."""
    container = replica.container(order.container)
    if container is None:
        return None
    path = posixpath.normpath(posixpath.join(container.get("workingDir", ""), order.path))
    holders = [
        mount
        for mount in container.get("volumeMounts", ())
        if PurePosixPath(path).is_relative_to(mount["mountPath"])
    ]
    innermost = max(holders, key=lambda mount: len(mount["mountPath"]), default=None)
    on_claims = _mounts_of_claims(replica, container)
    if innermost is None or innermost not in on_claims:
        return None
    below = [
        mount
        for mount in on_claims
        if mount != innermost and PurePosixPath(mount["mountPath"]).is_relative_to(path)
    ]
    return ClaimReading(replica, container, [innermost, *below], path)


def _mounts_of_claims(replica: ReplicaPod, container: Json) -> list[Json]:
    claims = {
        volume["name"] for volume in replica.spec.get("volumes", ()) if "persistentVolumeClaim" in volume
    }
    return [mount for mount in container.get("volumeMounts", ()) if mount["name"] in claims]


def _why_it_is_gone(workload: Workload, replicas: Sequence[ReplicaPod], order: CopyOrder) -> str:
    mount_paths = {
        mount["mountPath"]
        for replica in replicas
        for mount in _mounts_of_claims(replica, replica.container(order.container) or {})
    }
    cause = f"no container of {workload.metadata.name} is running, and {order.path} is on no claim"
    if mount_paths:
        return f"{cause}; only what is under {' or '.join(sorted(mount_paths))} can still be copied"
    return f"{cause}; to keep what a job writes, have it write on a claim, as with --mount CLAIM:PATH"


async def _run(
    client: Client,
    address: ContainerAddress,
    command: Sequence[str],
    receive: Receiver,
) -> Ended:
    complaint = b""

    async def keep_the_end(chunk: bytes) -> None:
        nonlocal complaint
        complaint = (complaint + chunk)[-MAX_COMPLAINT:]

    try:
        async with remote_command(client, address, command, with_input=True) as running:

            async def pass_on(chunk: bytes) -> None:
                if await receive(chunk):
                    await running.close_input()

            code = await running.wait(pass_on, keep_the_end)
    except NotStartedError as error:
        return Ended(_NOT_STARTED, str(error).rpartition("exec: ")[2])
    return Ended(code, complaint.decode(errors="replace"))
