"""Lives of jobs and services whose outcome is known, however late or often the operator looks."""

import asyncio

from slipway.client.client import path_of
from slipway.kube.objects import CONFIG_MAP, DEPLOYMENT, INGRESS, POD, SERVICE, Resource
from slipway.registry.kinds import KINDS
from tests.api.storm.admin import until
from tests.api.storm.auditor import NAMESPACE, holds, job_state, name, uid
from tests.builders import service

QUOTA = Resource("v1", "ResourceQuota", "resourcequotas")
LIMIT_RANGE = Resource("v1", "LimitRange", "limitranges")
INFERENCE_SERVICE = KINDS["InferenceService"].resource


async def succeeds_and_is_cleaned_up(stage):
    job = await stage.submit("Never", workers=stage.chance.choice([2, 8]), cleanPodPolicy="All")
    await job.succeed()
    await until(lambda: not job.children(POD) and not job.children(SERVICE), "its children to go")
    await job.delete()


async def fails_and_expires(stage):
    job = await stage.submit("Never", ttlSecondsAfterFinished=1)
    await job.end(stage.chance.choice(await job.running()), 1)
    await job.ends("Failed")
    await until(lambda: uid(job.created) not in stage.auditor.present[job.resource], "its time to live")


async def _killed(stage, limit, times):
    job = await stage.submit("ExitCode", backoffLimit=limit)
    for number in range(times):
        await job.end(victim := stage.chance.choice(await job.running()), 137)
        if number < limit:
            job.expect_replacement(victim)
    await (job.succeed(retries=times) if times <= limit else job.ends("Failed", limit))
    await job.delete()


async def uses_every_retry(stage):
    limit = stage.chance.randint(1, 2)
    await _killed(stage, limit, limit)


async def runs_out_of_retries(stage):
    await _killed(stage, 1, 2)


async def restarts_as_a_gang(stage):
    job = await stage.submit("OnFailure", gang=True, backoffLimit=2)
    *peers, victim = await job.running()
    for pod, code in [(victim, 137), *((peer, 1) for peer in peers[1:])]:
        await job.end(pod, code)
    job.attempt += 1
    pods = await job.running(recorded=True)
    await job.remove(stage.chance.choice(pods), gracePeriodSeconds=stage.chance.choice([0, 30]))
    job.attempt += 1
    await job.succeed(retries=2)
    await job.delete()


async def is_drained(stage):
    job = await stage.submit("OnFailure", backoffLimit=1)
    victim = (await job.running())[-1]
    await job.remove(victim, gracePeriodSeconds=stage.chance.choice([0, 30]))
    job.expect_replacement(victim)
    await job.succeed()
    await job.delete()


async def fails_and_the_evidence_is_deleted(stage):
    job = await stage.submit("Never", gang=True, backoffLimit=0)
    victim = stage.chance.choice(await job.running(recorded=True))
    await job.end(victim, 1)
    await job.remove(victim)
    await job.ends("Failed")
    await job.delete()


async def has_a_finished_pod_deleted(stage):
    job = await stage.submit("OnFailure")
    *rest, done = await job.running()
    await job.end(done, 0)
    await job.reaches(lambda: job_state(job.stored).get("succeeded"), "the success to be recorded")
    await job.remove(done)
    await stage.pause()
    await job.succeed(rest)
    await job.delete()


async def is_resumed_while_its_pods_still_stop(stage):
    job = await stage.submit("Never")
    await job.running(recorded=True)
    await job.suspend(True)
    job.attempt += 1
    await job.reaches(lambda: holds(job.stored, "Suspended"), "its suspension")
    await job.suspend(False)
    await job.succeed()
    await job.delete()


async def is_resubmitted_under_its_name(stage):
    first = await stage.submit("Never")
    if stage.chance.random() < 0.7:
        await first.end((await first.running())[-1], 1)
    await first.delete()
    second = await stage.submit("Never")
    await second.succeed()
    await second.delete()


def _shape(child):
    spec = {key: value for key, value in child.get("spec", {}).items() if not key.startswith("clusterIP")}
    return child["metadata"].get("labels"), spec, child.get("data", {}).get("hostfile")


async def _tamper(stage, parent, resource, child, change):
    """Edits a child, or with no change deletes it, and waits for it to be as it was."""
    if change:
        changed = await stage.admin.patch(resource, child, change)
    else:
        changed = await stage.admin.delete(resource, child)
    after = int((changed or child)["metadata"]["resourceVersion"])

    def mended():
        now = stage.auditor.children(resource, parent).get(name(child))
        is_new = now and (
            int(now["metadata"]["resourceVersion"]) > after if change else uid(now) != uid(child)
        )
        return is_new and _shape(now) == _shape(child)

    await until(mended, f"{resource.kind} {name(child)} to be mended after {change or 'its deletion'}")


def _service_edits(child):
    ports = [port | {"port": 1 + number} for number, port in enumerate(child["spec"].get("ports", ()))]
    edits = [None, {"spec": {"selector": {"by": "hand"}}}, {"metadata": {"labels": None}}]
    if ports:
        edits.append({"spec": {"ports": ports}})
    return edits


async def has_its_children_edited(stage):
    job = await stage.submit("Never", gang=stage.chance.random() < 0.5)
    pod = stage.chance.choice(await job.running(recorded=True))
    await _tamper(
        stage, job.created, POD, pod, {"metadata": {"labels": {KINDS[stage.kind].child_label: None}}}
    )
    for child in sorted(job.children(SERVICE).values(), key=name)[-1:]:
        await _tamper(stage, job.created, SERVICE, child, stage.chance.choice(_service_edits(child)))
    if stage.kind == "MPIJob":
        for child in job.children(CONFIG_MAP).values():
            await _tamper(stage, job.created, CONFIG_MAP, child, {"data": dict.fromkeys(child["data"], "")})
    await job.succeed()
    await job.delete()


async def has_its_namespace_deleted(stage):
    namespace = await stage.move_to_a_new_namespace()
    job = await stage.submit("OnFailure", gang=stage.chance.random() < 0.5)
    await job.reaches(job.children, "a first pod")
    await stage.admin.delete(NAMESPACE, namespace)
    await until(lambda: uid(namespace) not in stage.auditor.present[NAMESPACE], "the namespace to go")


async def gets_half_its_pods_past_a_quota(stage):
    namespace = await stage.move_to_a_new_namespace()
    hard = {"pods": "2", "count/limitranges": "0"}
    quota = await stage.create(QUOTA, {"metadata": {"name": "half"}, "spec": {"hard": hard}})
    # It is in force once a controller has counted, and the server has heard of that.
    trial = f"{path_of(LIMIT_RANGE, stage.namespace)}?dryRun=All", {"metadata": {"name": "trial"}}
    while await stage.admin.call("POST", *trial, allow=[403]):  # noqa: ASYNC110
        await asyncio.sleep(0.2)
    job = await stage.submit("Never", workers=4, gang=True, backoffLimit=0)
    await job.reaches(
        lambda: "exceeded quota" in job_state(job.stored).get("message", ""), "word of the quota"
    )
    await stage.admin.delete(QUOTA, quota)
    await job.succeed()
    await job.delete()
    await stage.admin.delete(NAMESPACE, namespace)


async def _serve(stage, image):
    manifest = service(name=stage.name, containers=[{"name": "kserve-container", "image": image}])
    created = await stage.create(INFERENCE_SERVICE, manifest)
    await _serves(stage, created, image)
    return created


async def _serves(stage, created, image):
    def probe():
        stored = stage.auditor.present[INFERENCE_SERVICE].get(uid(created), {})
        deployments = stage.auditor.children(DEPLOYMENT, created).values()
        images = [each["spec"]["template"]["spec"]["containers"][0]["image"] for each in deployments]
        ready = holds(stored, "Ready") and holds(stored, "LatestDeploymentReady")
        return ready and images == [image] and stage.auditor.children(INGRESS, created)

    await until(probe, f"it to serve {image}")


async def serves_through_hand_edits(stage):
    created = await _serve(stage, "model:1")
    (deployment,) = stage.auditor.children(DEPLOYMENT, created).values()
    containers = [
        each | {"image": "theirs:1"} for each in deployment["spec"]["template"]["spec"]["containers"]
    ]
    edits = [
        None,
        {"spec": {"template": {"spec": {"containers": containers}}}},
        {"metadata": {"labels": None}},
    ]
    await _tamper(stage, created, DEPLOYMENT, deployment, stage.chance.choice(edits))
    (child,) = stage.auditor.children(SERVICE, created).values()
    await _tamper(stage, created, SERVICE, child, stage.chance.choice(_service_edits(child)))
    await _serves(stage, created, "model:1")
    await stage.admin.delete(INFERENCE_SERVICE, created)


async def is_updated_and_then_replaced(stage):
    created = await _serve(stage, "model:1")
    predictor = {"containers": [{"name": "kserve-container", "image": "model:2"}]}
    await stage.admin.patch(INFERENCE_SERVICE, created, {"spec": {"predictor": predictor}})
    await _serves(stage, created, "model:2")
    await stage.admin.delete(INFERENCE_SERVICE, created)
    await stage.admin.delete(INFERENCE_SERVICE, await _serve(stage, "model:3"))


async def is_of_a_kind_that_arrives_late(stage):
    await succeeds_and_is_cleaned_up(stage)


async def runs_untouched_throughout(stage, at_the_end):
    job = await stage.submit("Never", gang=True, backoffLimit=0)
    served = await _serve(stage, "model:1")
    pods = await job.running()
    (before,) = stage.auditor.children(DEPLOYMENT, served).values()
    await at_the_end()
    (after,) = stage.auditor.children(DEPLOYMENT, served).values()
    assert (uid(after), after["metadata"]["generation"]) == (uid(before), before["metadata"]["generation"])
    await _serves(stage, served, "model:1")
    await job.succeed(pods)
    await job.delete()
    await stage.admin.delete(INFERENCE_SERVICE, served)


# A TrainJob has no clean-up policy and no time to live.
NOT_FOR_TRAIN_JOBS = (succeeds_and_is_cleaned_up, fails_and_expires)
STORIES = [
    succeeds_and_is_cleaned_up,
    fails_and_expires,
    uses_every_retry,
    runs_out_of_retries,
    restarts_as_a_gang,
    is_drained,
    fails_and_the_evidence_is_deleted,
    has_a_finished_pod_deleted,
    is_resumed_while_its_pods_still_stop,
    is_resubmitted_under_its_name,
    has_its_children_edited,
    has_its_namespace_deleted,
    gets_half_its_pods_past_a_quota,
    serves_through_hand_edits,
    is_updated_and_then_replaced,
]
