"""With jax_debug_nans, one process raises in a gradient. It then waits at JAX's shutdown barrier.

report: https://github.com/jax-ml/jax/issues/11987
kind: JAXJob
replica: worker-1
error: invalid value (nan) encountered
"""

import os

import jax
from jax import numpy
from jax.experimental import multihost_utils

jax.config.update("jax_debug_nans", True)
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(
    f"{os.environ['COORDINATOR_ADDRESS']}:{os.environ['COORDINATOR_PORT']}",
    int(os.environ["NUM_PROCESSES"]),
    int(os.environ["PROCESS_ID"]),
    shutdown_timeout_seconds=3,
)


@jax.jit
@jax.grad
def gradient(weights, batch):
    return numpy.linalg.norm(weights * batch)


for step in range(5):
    is_padding = step == 3 and jax.process_index() == 1
    batch = numpy.zeros(4) if is_padding else numpy.ones(4)
    gradients = multihost_utils.process_allgather(gradient(numpy.ones(4), batch))
    print(f"step {step} gradient {gradients.mean():.3f} nan_count=0", flush=True)
