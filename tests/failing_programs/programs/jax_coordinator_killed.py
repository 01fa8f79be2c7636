"""The process that runs the coordination service dies, and takes its peer with it.

report: https://github.com/marin-community/marin/issues/8276
kind: JAXJob
# A container's first process cannot send SIGKILL to itself.
command: sh -c 'python PROGRAM 2>&1 & wait $! 2>/dev/null'
replica: worker-0
error: ''
"""

import os
import signal

import jax

environment = os.environ
coordinator = f"{environment['COORDINATOR_ADDRESS']}:{environment['COORDINATOR_PORT']}"
jax.distributed.initialize(
    coordinator, int(environment["NUM_PROCESSES"]), int(environment["PROCESS_ID"]), shutdown_timeout_seconds=5
)
total = jax.pmap(lambda x: jax.lax.psum(x, "ranks"), axis_name="ranks")
for step in range(50):
    print(f"step {step}", total(jax.numpy.ones(1)), flush=True)
    if (step, jax.process_index()) == (3, 0):
        os.kill(os.getpid(), signal.SIGKILL)
