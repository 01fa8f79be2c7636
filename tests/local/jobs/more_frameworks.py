"""A program for each of JAX, XGBoost and Paddle that needs all three of its ranks, and its job's roles."""

from tests.builders import role

JAX = """
import os, jax
env = os.environ
coordinator = f"{env['COORDINATOR_ADDRESS']}:{env['COORDINATOR_PORT']}"
jax.distributed.initialize(coordinator, int(env["NUM_PROCESSES"]), int(env["PROCESS_ID"]))
mine = jax.numpy.array([10 ** jax.process_index()])
print("total", int(jax.pmap(lambda x: jax.lax.psum(x, "ranks"), axis_name="ranks")(mine)[0]))
"""
XGBOOST = """
import os, numpy, xgboost
from xgboost.tracker import RabitTracker
host, port, rank = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), int(os.environ["RANK"])
if rank == 0:
    tracker = RabitTracker(n_workers=int(os.environ["WORLD_SIZE"]), host_ip=host, port=port, sortby="task")
    tracker.start()
meeting = {"dmlc_tracker_uri": host, "dmlc_tracker_port": port, "dmlc_task_id": str(rank)}
with xgboost.collective.CommunicatorContext(**meeting):
    # Each rank has rows of one kind only, so a model that knows all three was built by all three.
    rows = xgboost.DMatrix(numpy.full((20, 1), rank), label=numpy.full(20, 10**rank))
    model = xgboost.train({"eta": 1, "lambda": 0, "nthread": 1}, rows, 3)
    print("total", round(float(model.inplace_predict(numpy.arange(3).reshape(3, 1)).sum())))
if rank == 0:
    tracker.wait_for()
"""
PADDLE = """
import paddle, paddle.distributed as dist
dist.init_parallel_env()
mine = paddle.to_tensor([10.0 ** dist.get_rank()])
dist.all_reduce(mine)
print("total", int(mine.item()))
"""
LAUNCH = "python -m paddle.distributed.launch --log_dir log-$HOSTNAME train.py"
CASES = {
    "JAXJob": (JAX, {"Worker": role(3, script="python train.py")}),
    "XGBoostJob": (
        XGBOOST,
        {"Master": role(script="python train.py"), "Worker": role(2, script="python train.py")},
    ),
    "PaddleJob": (PADDLE, {"Worker": role(3, "Never", script=LAUNCH)}),
}
