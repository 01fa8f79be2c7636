"""One of DeepSpeed's processes gets SIGKILL, and the launcher stops the other.

report: https://github.com/deepspeedai/DeepSpeed/issues/3232
command: python -m deepspeed.launcher.launch --world_info=eyJsb2NhbGhvc3QiOiBbMCwgMV19 PROGRAM
replicas: 1
replica: master-0
error: was killed by SIGKILL
in_the_log: return code = -9
advice: memory
"""

import os
import signal
import time

for step in range(600):
    print(f"step {step}", flush=True)
    time.sleep(0.2)
    if (step, os.environ["LOCAL_RANK"]) == (2, "1"):
        os.kill(os.getpid(), signal.SIGKILL)
