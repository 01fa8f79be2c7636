# Starts Ray in one pod of a group. The leader then starts KServe's Hugging Face server, with the container's arguments.
set -e
if [ "${LWS_WORKER_INDEX:-0}" != 0 ]; then
  until ray health-check --address "$LWS_LEADER_ADDRESS:6379" 2>/dev/null; do echo "waiting for $LWS_LEADER_ADDRESS"; sleep 2; done
  exec ray start --address "$LWS_LEADER_ADDRESS:6379" --block
fi
ray start --head --disable-usage-stats --include-dashboard=false
# vLLM places its ranks once, on the nodes that have joined by then.
python -c '
import sys, time, ray
ray.init(address="auto")
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]):
    time.sleep(1)
' "${LWS_GROUP_SIZE:-1}"
exec python -m huggingfaceserver --distributed-executor-backend=ray \
  --pipeline-parallel-size="${PIPELINE_PARALLEL_SIZE:-1}" --tensor-parallel-size="${TENSOR_PARALLEL_SIZE:-1}" "$@"
