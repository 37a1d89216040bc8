# shellcheck shell=bash
# Sets up a local model, and a server for it. Source it after common.sh.

# The default: open-licensed, able to follow a rubric, and 2.5 GB, so that it runs on a laptop's CPU.
MODEL_URL=https://huggingface.co/Qwen/Qwen3-4B-GGUF/resolve/main/Qwen3-4B-Q4_K_M.gguf
# The model that the shipped rubrics are measured with.
MEASURED_MODEL=HuggingFaceTB/SmolLM3-3B
LLAMA_PYTHON=$CACHE/llama-python

# download URL FILE
download() {
  local meter=(--no-progress-meter)
  [[ ! -t 2 ]] || meter=(--progress-bar)
  [[ ! -f $2 ]] || return 0
  mkdir -p "$(dirname "$2")" &&
    curl --fail --location --retry 2 --continue-at - "${meter[@]}" --output "$2.part" "$1" &&
    mv "$2.part" "$2"
}

# Compiles llama.cpp for this machine. A ready-made build may leave out the CPU's vector
# instructions, and is then ten times slower.
install_llama() {
  "$LLAMA_PYTHON/bin/python" -c 'import llama_cpp.server.app' 2>/dev/null && return
  say "Compiling llama.cpp for this machine (some minutes, once)"
  { python3 -m venv "$LLAMA_PYTHON" &&
    CMAKE_ARGS="${CMAKE_ARGS:-} -DLLAVA_BUILD=OFF" \
      "$LLAMA_PYTHON/bin/pip" install --quiet 'llama-cpp-python[server]' >&2; } ||
    { say "llama.cpp could not be compiled. It needs Python's venv and a C++ compiler." && false; }
}

# Each of these prints the path of a model file.
default_model() {
  local file=$CACHE/models/${MODEL_URL##*/}
  [[ -f $file ]] || say "Downloading ${MODEL_URL##*/} (2.5 GB, once)"
  download "$MODEL_URL" "$file" && echo "$file"
}

measured_model() { converted_model "$MEASURED_MODEL" "6 GB" model-0000{1,2}-of-00002.safetensors; }

# converted_model REPOSITORY SIZE WEIGHTS_FILE...
converted_model() {
  local folder=$CACHE/models/${1#*/} part
  if [[ ! -f $folder.gguf ]]; then
    say "Downloading and converting $1 ($2, once)"
    for part in config.json tokenizer.json tokenizer_config.json "${@:3}"; do
      download "https://huggingface.co/$1/resolve/main/$part" "$folder/$part" || return 1
    done
    python3 -m venv "$CACHE/gguf" && "$CACHE/gguf/bin/pip" install --quiet gguf >&2 &&
      "$CACHE/gguf/bin/python" "$ROOT/deploy/local/to_gguf.py" "$folder" "$folder.part" >&2 &&
      mv "$folder.part" "$folder.gguf" && rm -r "$folder" || return 1
  fi
  echo "$folder.gguf"
}

# start_llama MODEL_FILE [CONTEXT_TOKENS]
start_llama() {
  local cores
  cores=$(getconf _NPROCESSORS_ONLN)
  say "Starting llama.cpp with $(basename "$1")"
  serve_model "$LLAMA_PYTHON/bin/python" -m llama_cpp.server --model "$1" --n_ctx "${2:-4096}" \
    --n_threads "$((cores > 8 ? 8 : cores))" --n_threads_batch "$cores" --n_gpu_layers -1 \
    --use_mmap false --logits_all false
}

# serve_model COMMAND...: sets LLAMA_URL. The server ends with the calling script.
serve_model() {
  local port
  port=$(free_port)
  mkdir -p "$CACHE"
  "$@" --host 127.0.0.1 --port "$port" </dev/null >"$CACHE/llama.log" 2>&1 &
  LLAMA_PID=$!
  trap 'kill "$LLAMA_PID" 2>/dev/null; wait' EXIT
  LLAMA_URL=http://127.0.0.1:$port/v1
  wait_until "$LLAMA_PID" 300 curl --fail --silent --output /dev/null "$LLAMA_URL/models" ||
    { say "llama.cpp did not start; see $CACHE/llama.log" && false; }
}
