"""One process raises, waits in vain for its peer at exit, and is then aborted by JAX.

report: https://github.com/marin-community/marin/pull/8295
kind: JAXJob
replica: worker-1
error: 'TypeError: dot_general requires contracting dimensions'
"""

import os

import jax

environment = os.environ
coordinator = f"{environment['COORDINATOR_ADDRESS']}:{environment['COORDINATOR_PORT']}"
jax.distributed.initialize(
    coordinator, int(environment["NUM_PROCESSES"]), int(environment["PROCESS_ID"]), shutdown_timeout_seconds=5
)
total = jax.pmap(lambda x: jax.lax.psum(x, "ranks"), axis_name="ranks")
for step in range(50):
    print(f"step {step}", total(jax.numpy.ones(1)), flush=True)
    if (step, jax.process_index()) == (3, 1):
        jax.numpy.ones((2, 3)) @ jax.numpy.ones((4, 5))
