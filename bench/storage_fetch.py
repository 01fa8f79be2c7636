"""An S3 fetch by Slipway and by KServe's own initializer, from one MinIO on loopback.

Both run as a pod would run them: a new process, an empty folder, default settings. Rounds alternate which
goes first. The time is the whole process's, start-up included. Memory is read in a round of its own.
"""

import argparse
import contextlib
import filecmp
import os
import platform
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.harness import isolation
from tests.harness.cache import cached
from tests.harness.commands import run
from tests.harness.object_stores import MinIO, minio_program

KSERVE_STORAGE = "kserve-storage==0.21.0"
KSERVE_MAIN = "import sys; from kserve_storage import Storage; Storage.download(*sys.argv[1:])"
MIB = 1 << 20
TOKENIZER = {"config.json": 700, "merges.txt": 450_000, "tokenizer.json": 1_400_000, "vocab.json": 1_000_000}


def kserve_python() -> Path:
    def fill(folder: Path) -> None:
        run(sys.executable, "-m", "venv", folder)
        run(folder / "bin/python", "-m", "pip", "install", KSERVE_STORAGE)

    return cached("kserve-storage", (KSERVE_STORAGE, sys.version_info[:2]), fill) / "bin/python"


def write_model(folder: Path, sizes: dict[str, int]) -> Path:
    folder.mkdir()
    noise = random.Random(0)
    for name, size in sizes.items():
        with (folder / name).open("wb") as file:
            for start in range(0, size, MIB):
                file.write(noise.randbytes(min(MIB, size - start)))
    return folder


def seconds(command: list[object], env: dict[str, str]) -> float:
    started = time.perf_counter()
    run(*command, env=env)
    return time.perf_counter() - started


def peak_mib(command: list[object], env: dict[str, str]) -> float:
    """The sum of each process's peak RSS, since an initializer may have workers."""
    peaks: dict[int, int] = {}
    with subprocess.Popen(list(map(str, command)), env=env, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            family = [process.pid]
            for pid in family:
                with contextlib.suppress(OSError, IndexError):
                    peaks[pid] = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
                    family += map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
            time.sleep(0.005)
    return sum(peaks.values()) / 1024


def compare(fetchers: dict[str, list[object]], minio: MinIO, model: Path, rounds: int) -> None:
    uri = minio.upload_folder(model, model.name)
    dest = model.with_name("dest")
    names = [path.name for path in model.iterdir()]

    def command(fetcher: str) -> list[object]:
        shutil.rmtree(dest, ignore_errors=True)
        dest.mkdir()
        return [*fetchers[fetcher], uri, dest]

    peaks = {}
    for fetcher in fetchers:
        peaks[fetcher] = peak_mib(command(fetcher), minio.env)
        if filecmp.cmpfiles(model, dest, names, shallow=False)[0] != names:
            sys.exit(f"{fetcher} did not fetch the model whole")
    times: dict[str, list[float]] = {fetcher: [] for fetcher in fetchers}
    for turn in range(rounds):
        for fetcher in sorted(fetchers, reverse=bool(turn % 2)):
            times[fetcher].append(seconds(command(fetcher), minio.env))

    print(f"{model.name}: {len(names)} files, {sum(p.stat().st_size for p in model.iterdir()) / MIB:.0f} MiB")
    medians = {fetcher: statistics.median(samples) for fetcher, samples in times.items()}
    for fetcher, samples in times.items():
        spread = f"{min(samples):.2f} to {max(samples):.2f}"
        print(f"  {fetcher:8} median {medians[fetcher]:.2f} s ({spread}), peak RSS {peaks[fetcher]:.0f} MiB")
    print(f"  kserve's time / slipway's: {medians['kserve'] / medians['slipway']:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--large-mib", type=int, default=1024, help="the large model's weights, in two shards"
    )
    options = parser.parse_args()
    isolation.can_isolate_network()
    fetchers = {
        "slipway": [sys.executable, "-m", "slipway.storage"],
        "kserve": [kserve_python(), "-c", KSERVE_MAIN],
    }
    minio_program()
    isolation.isolate_network()
    shards = {f"model-{n}.safetensors": options.large_mib * MIB // 2 for n in (1, 2)}
    models = {"small": TOKENIZER | {"model.safetensors": 16 * MIB}, "large": TOKENIZER | shards}
    print(f"{KSERVE_STORAGE}, {options.rounds} rounds, {os.cpu_count()} {platform.machine()} cores")
    with MinIO() as minio, tempfile.TemporaryDirectory() as scratch:
        for name, sizes in models.items():
            compare(fetchers, minio, write_model(Path(scratch, name), sizes), options.rounds)


if __name__ == "__main__":
    main()
