import functools
import tempfile
from pathlib import Path

import pytest

from tests.harness import images
from tests.harness.engines import EngineMachine
from tests.local.containers.desk import PYTHON, Desk, write_small_images

ENGINES = [
    "podman",
    pytest.param("rootless_podman", marks=pytest.mark.slow),
    pytest.param("docker", marks=pytest.mark.slow),
]


@pytest.fixture(scope="session")
def engine_machine():
    with EngineMachine() as machine:
        yield machine


@pytest.fixture(scope="session")
def user_of(engine_machine):
    """From an engine's name to its user, who has the small images."""
    archives = write_small_images(engine_machine.folder)

    @functools.cache
    def set_up(engine):
        user = getattr(engine_machine, engine)()
        for archive in archives:
            user.load(archive)
        return user

    return set_up


@pytest.fixture(scope="session")
def python_archive(engine_machine):
    """An image with Python, Open MPI and sshd."""
    archive = engine_machine.folder / "python.tar"
    images.write_archive(archive, PYTHON, [images.mpi_layer()], path=images.DEBIAN_PATH, command=["sh"])
    return archive


def _desk_of(user):
    # Awkward on purpose: it goes into the engine's flags.
    desk = Desk(user, Path(tempfile.mkdtemp(prefix="Sam's, $(project) ", dir=user.home)))
    desk.hand_over()
    yield desk
    for process in desk.started:
        desk.end(process)
    assert user.leftovers() == []


@pytest.fixture
def desk(user_of):
    """With podman, as root."""
    yield from _desk_of(user_of("podman"))


@pytest.fixture(params=ENGINES)
def any_desk(user_of, request):
    yield from _desk_of(user_of(request.param))


def _with_python(desk, archive):
    if desk.user.run(desk.user.engine, "image", "inspect", PYTHON, check=False).returncode:
        desk.user.load(archive)
    return desk


@pytest.fixture
def python_desk(desk, python_archive):
    return _with_python(desk, python_archive)


@pytest.fixture
def any_python_desk(any_desk, python_archive):
    return _with_python(any_desk, python_archive)
