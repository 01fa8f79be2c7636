"""Gives a job the packages of `--pip`, in a virtual environment that also sees those of the running Python.

    install FOLDER REQUIREMENTS
    run FOLDER COMMAND ...

This text is run with the Python of a job's own image, so it needs only the standard library of Python 3.6.
"""

import fcntl
import glob
import importlib.util
import os
import signal
import site
import subprocess
import sys
import venv


def install(folder: str, requirements: str) -> int:
    """pip never changes a package that lies outside its own environment, and skips those that will do."""
    environment = os.path.join(folder, "environment")
    with open(requirements, "rb") as file:
        stamp = os.fsencode(sys.executable + sys.version) + file.read()
    # The pods of a local run share the folder, and so do later runs.
    with open(os.path.join(folder, "stamp"), "a+b") as stamp_file:
        fcntl.flock(stamp_file, fcntl.LOCK_EX)
        stamp_file.seek(0)
        if stamp_file.read() != stamp:
            stamp_file.truncate(0)
            _create(environment, os.path.join(folder, "site"))
            stamp_file.write(stamp)
        pip = [os.path.join(environment, "bin", "python"), "-I", "-m", "pip", "install", "--no-user"]
        options = ["--disable-pip-version-check", "--no-input", "--no-warn-script-location"]
        return subprocess.call([*pip, *options, "--requirement", requirements])


def _create(environment: str, site_link: str) -> None:
    has_pip = importlib.util.find_spec("pip") is not None
    if not has_pip and importlib.util.find_spec("ensurepip") is None:
        sys.exit(f"error: --pip needs pip, and {sys.executable} has none; use an image that has it")
    venv.create(environment, clear=True, symlinks=True, with_pip=not has_pip)
    packages = glob.glob(os.path.join(glob.escape(environment), "lib", "*", "site-packages"))[0]
    # `system_site_packages` would miss those of a Python that is itself in a virtual environment.
    inherited = site.getsitepackages()
    if sys.prefix == sys.base_prefix and not os.environ.get("PYTHONNOUSERSITE"):
        inherited.insert(0, site.getusersitepackages())
    with open(os.path.join(packages, "inherited.pth"), "w") as file:
        file.writelines(f"import site; site.addsitedir({path!a})\n" for path in inherited)
    if os.path.lexists(site_link):
        os.unlink(site_link)
    os.symlink(os.path.relpath(packages, os.path.dirname(site_link)), site_link)


def run(folder: str, command: "list[str]") -> None:
    programs = os.path.join(folder, "environment", "bin")
    _put_first("PATH", programs)
    # A program that was installed before, such as torchrun, starts the Python that it was installed for.
    _put_first("PYTHONPATH", os.path.join(folder, "site"))
    os.environ.setdefault("PYTHON_EXEC", os.path.join(programs, "python"))
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"cannot start {command[0]!r}: {error.strerror}", file=sys.stderr)
        sys.exit(127)


def _put_first(variable: str, path: str) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, [path, os.environ.get(variable)]))


if __name__ == "__main__":
    if sys.argv[1] == "install":
        sys.exit(install(sys.argv[2], sys.argv[3]))
    run(sys.argv[2], sys.argv[3:])
