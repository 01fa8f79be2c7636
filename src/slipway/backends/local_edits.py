"""Decides whether running some files again edits their services in place, as it does on a cluster."""

import asyncio

from slipway.backends.base import Note
from slipway.backends.local_life import title_of
from slipway.backends.service_facts import facts_of
from slipway.errors import UserError
from slipway.kube.objects import Workload
from slipway.local.edits import address_of, send_edit
from slipway.local.store import Run, Store
from slipway.registry.bundle import Bundle
from slipway.submission.attachments import is_generated


async def edit_in_place(store: Store, bundle: Bundle, note: Note) -> list[tuple[Run, Workload]]:
    """Return the edited services, or nothing if the bundle is to start as a run of its own.

    Only a gateway keeps an address while the pods behind it change, so one of the services must have one.
    """
    # `serve` names a model after its folder, so a namesake may be quite another model.
    if any(is_generated(document) for document, _ in bundle.workloads):
        return []
    live = {workload.reference: (run, workload) for run, workload in await asyncio.to_thread(store.live_runs)}
    namesakes = [live[each.reference] for _, each in bundle.workloads if each.reference in live]
    addresses = {address_of(run) for run, _ in namesakes}
    if len(namesakes) < len(bundle.workloads) or len(addresses) != 1 or "" in addresses:
        return []
    if not any(facts_of(workload).has_gateway for _, workload in namesakes):
        _refuse_canaries(bundle)
        return []
    await send_edit(addresses.pop(), bundle)
    for _, workload in namesakes:
        note(f"applied to {title_of(workload)}, which goes on in its own process")
    return [(run, run.read()) for run, _ in namesakes]


def _refuse_canaries(bundle: Bundle) -> None:
    """A second run would give the canary every request at its address."""
    for _, workload in bundle.workloads:
        components = (each for each in workload.spec.values() if isinstance(each, dict))
        if any(each.get("canaryTrafficPercent", 100) < 100 for each in components):
            raise UserError(
                f"{workload.metadata.name} runs with no gateway, so its requests cannot be split; run the"
                " earlier model with `canaryTrafficPercent: 100` and --replace, and then this one"
            )
