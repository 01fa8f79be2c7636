"""The first host's last batch does not divide among its devices. That host is also the coordinator.

report: https://github.com/Physical-Intelligence/openpi/issues/607
kind: JAXJob
replica: worker-0
error: array axis 0 is partitioned 2 times, but the dimension size is 3
"""

import logging
import os

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

logging.basicConfig(level=logging.INFO, format="%(asctime)s [%(levelname).1s] %(message)s")
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(
    f"{os.environ['COORDINATOR_ADDRESS']}:{os.environ['COORDINATOR_PORT']}",
    int(os.environ["NUM_PROCESSES"]),
    int(os.environ["PROCESS_ID"]),
    heartbeat_timeout_seconds=10,
    shutdown_timeout_seconds=10,
)
sharding = NamedSharding(Mesh(jax.local_devices(), ("batch",)), PartitionSpec("batch"))
samples = np.array_split(np.ones((53, 4), np.float32), jax.process_count())[jax.process_index()]
for start in range(0, len(samples), 8):
    batch = jax.device_put(samples[start : start + 8], sharding)
    losses = multihost_utils.process_allgather(np.asarray(batch.mean()))
    logging.info("Step %d: loss=%.4f", start // 8, losses.mean())
