# Starts llama-server for the llama-cpp runtime. It is a shell script because llama.cpp's image has no Python.
# Kubernetes makes one dollar sign of two in a row, so never write two. Lines of comment are left out of pods.

fail() {
  printf 'ERROR: %s\n' "$1" >&2
  exit 1
}

# Sets $model to the one model in a folder. llama-server finds the further parts of a split model by itself.
choose_model_in() {
  count=0
  names=
  for file in "$1"/*.gguf "$1"/*/*.gguf; do
    [ -f "$file" ] || continue
    case ${file##*/} in
      *mmproj*) continue ;;
      *-00001-of-?????.gguf) ;;
      *-?????-of-?????.gguf) continue ;;
    esac
    count=$((count + 1))
    names="$names, ${file#"$1"/}"
    model=$file
  done
  [ "$count" -gt 0 ] || fail "the model folder $1 has no .gguf file, or lacks the first part of a split one"
  [ "$count" -eq 1 ] || fail "the model folder has $count models (${names#, }): name one file, in storageUri or with the argument --model"
}

# The image keeps the program in /app.
PATH=$PATH:/app
command -v llama-server >/dev/null ||
  fail "llama-server is not on PATH: install llama.cpp, as from conda-forge or Homebrew, or use --containers"

# Takes the model out of the arguments, and splits each --flag=value, which llama-server would refuse.
model=
model_is_next=
downloads=
for word do
  shift
  if [ "$model_is_next" ]; then
    model=$word
    model_is_next=
    continue
  fi
  case ${word%%=*} in
    -hf | -hfr | --hf-repo | -mu | --model-url) downloads=true ;;
  esac
  case $word in
    -m | --model) model_is_next=true ;;
    --model=*) model=${word#*=} ;;
    --*=*) set -- "$@" "${word%%=*}" "${word#*=}" ;;
    *) set -- "$@" "$word" ;;
  esac
done
if [ ! "$downloads" ]; then
  [ -e "$model" ] || fail "there is no model at $model: set storageUri to a .gguf file, or to its folder"
  [ -r "$model" ] || fail "user $(id -u) may not read $model"
  if [ -d "$model" ]; then
    choose_model_in "$model"
  fi
  set -- --model "$model" "$@"
fi

# A service that moves here from vLLM or slipway-transformers must not lose its key.
case ${VLLM_API_KEY-} in
  *,*) fail "VLLM_API_KEY has a comma, at which llama-server would cut it in two: choose another key" ;;
esac
key=${LLAMA_API_KEY:-${VLLM_API_KEY-}}
unset LLAMA_API_KEY
if [ "$key" ]; then
  # A Secret that was made from a file ends in a new line, which no header can carry.
  key=${key#"${key%%[![:space:]]*}"}
  key=${key%"${key##*[![:space:]]}"}
  case $key in
    '') fail "the API key is blank: give a key, or leave it out to let everyone in" ;;
    [\$]\(*\)) fail "the API key is a reference to a variable that is not defined: define it in env" ;;
  esac
  # Of a single key llama-server logs the end, and of several only their number.
  export LLAMA_API_KEY="$key,$key"
fi

if [ "${SLIPWAY_GPU-}" ] && ! llama-server --list-devices 2>&1 | grep -Eq '^ +(CUDA|ROCm|Vulkan|SYCL|MUSA|MTL|Metal)[0-9]*: '; then
  cause="the service asks for a GPU, but this build of llama-server finds none"
  [ "$SLIPWAY_GPU" != required ] || fail "$cause: use an image that is built for the GPU, and check the node's driver"
  printf 'WARNING: %s, so the model runs on the CPU\n' "$cause" >&2
fi

# llama-server would start a thread for each physical core of the node, and the kernel would throttle them all.
cores=$(cat /sys/devices/system/cpu/cpu*/topology/thread_siblings 2>/dev/null | sort -u | wc -l)
threads=$((SLIPWAY_MILLICORES < 1000 ? 1 : SLIPWAY_MILLICORES / 1000))
if [ "$threads" -lt "$cores" ]; then
  export LLAMA_ARG_THREADS="${LLAMA_ARG_THREADS:-$threads}"
fi
# It would also keep 8 GiB of earlier prompts, whatever the container's limit.
cache=$((SLIPWAY_MEBIBYTES / 8))
if [ "$cache" -lt 8192 ]; then
  export LLAMA_ARG_CACHE_RAM="${LLAMA_ARG_CACHE_RAM:-$cache}"
fi

# Only a process of the user's own machine has these variables.
if [ "${SLIPWAY_PYTHON-}" ] && [ ! "$key" ] && ! llama-server --help 2>&1 | grep -q -e --cors-origins; then
  exec "$SLIPWAY_PYTHON" -P -m slipway.local.origin_guard "$SLIPWAY_SOCKETS" llama-server "$@"
fi
exec llama-server "$@"
