# Starts vLLM in one pod of a group, as one stage of a pipeline. The container's arguments follow.
leader=${LWS_LEADER_ADDRESS:-127.0.0.1}
# vLLM needs an IP address, and a new name may not resolve at once.
until [ "$leader" = 127.0.0.1 ] || found=`getent hosts "$leader"`; do echo "waiting for $leader"; sleep 1; done
found=${found:-$leader}
if [ "${LWS_WORKER_INDEX:-0}" != 0 ]; then set -- --headless "$@"; fi
exec vllm serve --distributed-executor-backend=mp --master-addr="${found%% *}" \
  --nnodes="${LWS_GROUP_SIZE:-1}" --node-rank="${LWS_WORKER_INDEX:-0}" \
  --pipeline-parallel-size="${PIPELINE_PARALLEL_SIZE:-1}" --tensor-parallel-size="${TENSOR_PARALLEL_SIZE:-1}" "$@"
