"""Runs one replica's command, and notes the time of each line and of its exit: stamp.py FOLDER COMMAND...

After a failure it lingers, so that the job's other replicas are left alone for a while.
"""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

LINGER_SECONDS = 3


def main(folder: str, *command: str) -> int:
    with Path(folder, os.environ["HOSTNAME"]).open("wb", buffering=0) as notes:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

        def copy() -> None:
            for line in process.stdout:
                notes.write(b"%.3f | %s\n" % (time.time(), line.removesuffix(b"\n")))
                # A stall timeout watches the output.
                print(flush=True)

        copier = threading.Thread(target=copy, daemon=True)
        copier.start()
        code = process.wait()
        ended = time.time()
        # An orphan may keep the pipe open.
        copier.join(1)
        code = 128 - code if code < 0 else code
        notes.write(b"%.3f exit %d\n" % (ended, code))
        time.sleep(LINGER_SECONDS)
        return code


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))
