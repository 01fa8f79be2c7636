"""Gives a job's pod the folder and the packages that `slipway run` has named in its annotations."""

from functools import cache
from importlib.resources import files
from pathlib import PurePosixPath

from slipway.api.run_annotations import IN_SECRET, PIP, WORKDIR, ArchiveReference
from slipway.api.run_annotations import REQUIREMENTS_KEY as REQUIREMENTS
from slipway.api.trainer import TRAIN_JOB
from slipway.kube import katib
from slipway.kube.objects import Json, Workload
from slipway.planning import archives
from slipway.planning.archives import WORKDIR_PATH
from slipway.planning.hints import IN_PLACE_VARIABLE, idle_note
from slipway.planning.settings import Settings
from slipway.training.gang.containers import add_env, init_container, keep_last_words

WORKDIR_VOLUME = "slipway-workdir"
# On one machine it is also a claim, so that the replicas and later runs of a job install only once.
_PACKAGES_VOLUME = "slipway-pip"
_PACKAGES_PATH = "/slipway/packages"
_REQUIREMENTS_VOLUME = "slipway-requirements"
_REQUIREMENTS_PATH = "/slipway/requirements"


def add_workdir(pod: Json, main_name: str, workload: Workload, settings: Settings) -> None:
    """Edit a pod's spec. Call this once its main container's command and variables are final."""
    annotations = workload.metadata.annotations
    main = next((container for container in pod["containers"] if container["name"] == main_name), None)
    if main is None or idle_note(main):
        return
    workdir = annotations.get(WORKDIR.key, "")
    if reference := ArchiveReference.parse(workdir):
        _add_copy(pod, main, reference, workload, settings)
    elif workdir:
        _use_in_place(pod, main, workdir, settings)
    if requirements := annotations.get(PIP.key):
        _add_packages(pod, main, requirements, workload, settings)


def _use_in_place(pod: Json, main: Json, folder: str, settings: Settings) -> None:
    backend = settings.backend
    if backend.runs_images and not backend.has_control_plane:
        _mount(pod, main, {"name": WORKDIR_VOLUME, "hostPath": {"path": folder}}, str(WORKDIR_PATH))
        main["workingDir"] = str(WORKDIR_PATH)
        return
    main["workingDir"] = folder
    if not backend.runs_images:
        add_env(main, {IN_PLACE_VARIABLE: 1})


def _add_copy(
    pod: Json, main: Json, reference: ArchiveReference, workload: Workload, settings: Settings
) -> None:
    nested = _mounts_within_the_folder(main)
    _mount(pod, main, {"name": WORKDIR_VOLUME, "emptyDir": {}}, str(WORKDIR_PATH))
    pod["volumes"].append(archives.archive_volume(reference))
    main["workingDir"] = str(WORKDIR_PATH)
    if _can_unpack_itself(main, reference, workload, nested) and settings.backend.has_control_plane:
        main["volumeMounts"] += archives.unpacking_mounts(WORKDIR_VOLUME)
        arguments = [archives.ARCHIVE_PATH, reference.digest, archives.UNPACKING_PATH, *map(str, nested)]
        python = main["command"][0]
        main["command"] = [
            python,
            "-I",
            "-S",
            "-c",
            _text_of("workdir.py"),
            *arguments,
            "--",
            *main["command"],
        ]
        return
    unpacker = init_container(WORKDIR_VOLUME, settings.storage_image, main)
    unpacker |= archives.unpacker(reference, WORKDIR_VOLUME)
    if reference.uri:
        unpacker |= _bucket_settings(main)
        _mount(pod, unpacker, {"name": "slipway-download", "emptyDir": {}}, archives.DOWNLOAD_PATH)
    pod["initContainers"] = [*pod.get("initContainers", ()), unpacker]


def _bucket_settings(main: Json) -> Json:
    """The main container's variables, less those that would lead our Python to the wrong modules."""
    env = [entry for entry in main.get("env", ()) if not entry["name"].startswith(("PYTHON", "LD_", "PATH"))]
    return {"env": env, "envFrom": main.get("envFrom", [])}


def _mounts_within_the_folder(main: Json) -> list[PurePosixPath]:
    paths = (PurePosixPath(mount["mountPath"]) for mount in main.get("volumeMounts", ()))
    return [path.relative_to(WORKDIR_PATH) for path in paths if path.is_relative_to(WORKDIR_PATH)]


def _can_unpack_itself(
    main: Json, reference: ArchiveReference, workload: Workload, nested: list[PurePosixPath]
) -> bool:
    """Whether the command proves that the image has a Python, with which the main container can unpack.

    That is quicker, since the kubelet takes up to a second to notice that an init container has ended.
    """
    # Images for the older kinds may have Python 2.
    has_python = workload.kind == TRAIN_JOB.kind and archives.is_python((main.get("command") or [""])[0])
    # The folders that lead to a deeper mount are made first, and belong to root.
    mounts_are_shallow = all(len(path.parts) == 1 for path in nested)
    needs_it_earlier = PIP.key in workload.metadata.annotations
    is_suitable = has_python and mounts_are_shallow and not reference.uri and not needs_it_earlier
    return is_suitable and _can_prefix_command(workload)


def _can_prefix_command(workload: Workload) -> bool:
    """Katib joins a command's words with spaces for a shell, which would take our program's text apart."""
    return not katib.is_trial(workload)


def _add_packages(pod: Json, main: Json, requirements: str, workload: Workload, settings: Settings) -> None:
    """Install with the image's own Python, in an init container, so that a worker is not ready too soon."""
    if settings.backend.has_control_plane:
        _mount(pod, main, {"name": _PACKAGES_VOLUME, "emptyDir": {}}, _PACKAGES_PATH)
    else:
        claim = {"name": _PACKAGES_VOLUME, "persistentVolumeClaim": {"claimName": _PACKAGES_VOLUME}}
        _mount(pod, main, claim, _PACKAGES_PATH)
        main["volumeMounts"][-1]["subPath"] = workload.metadata.name
    command = main.get("command", [])
    python = command[0] if command and archives.is_python(command[0]) else "python3"
    program = [python, "-I", "-c", _text_of("packages.py")]

    installer = init_container(_PACKAGES_VOLUME, "", main)
    del installer["image"], installer["imagePullPolicy"]
    shared = ("image", "imagePullPolicy", "workingDir", "env", "envFrom", "volumeMounts", "securityContext")
    installer |= {key: main[key] for key in shared if key in main}
    if requirements.startswith(IN_SECRET):
        secret = {"secretName": requirements.removeprefix(IN_SECRET)}
        _mount(pod, installer, {"name": _REQUIREMENTS_VOLUME, "secret": secret}, _REQUIREMENTS_PATH)
        requirements = f"{_REQUIREMENTS_PATH}/{REQUIREMENTS}"
    installer["command"] = [*program, "install", _PACKAGES_PATH, requirements.replace("$", "$$")]
    keep_last_words(installer)
    pod["initContainers"] = [*pod.get("initContainers", ()), installer]

    is_prefixed = bool(command) and _can_prefix_command(workload)
    if is_prefixed:
        main["command"] = [*program, "run", _PACKAGES_PATH, *command]
    # Neither an image's entry point nor a rank that `kubectl exec` starts can be put behind our program.
    if not is_prefixed or workload.kind == "MPIJob":
        add_env(main, {"PYTHONPATH": f"{_PACKAGES_PATH}/site"}, defaults=["PYTHONPATH"])


def _mount(pod: Json, container: Json, volume: Json, path: str) -> None:
    pod["volumes"] = [*pod.get("volumes", ()), volume]
    mount = {"name": volume["name"], "mountPath": path}
    container["volumeMounts"] = [*container.get("volumeMounts", ()), mount]


@cache
def _text_of(program: str) -> str:
    return files("slipway.storage").joinpath(program).read_text(encoding="utf-8")
