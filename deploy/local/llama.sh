# shellcheck shell=bash
# Sets up a local llama.cpp server. Source it after common.sh.

# The default: open-licensed, able to follow a rubric, and 2.5 GB, so that it runs on a laptop's CPU.
MODEL_URL=https://huggingface.co/Qwen/Qwen3-4B-GGUF/resolve/main/Qwen3-4B-Q4_K_M.gguf
# Enough to prove the protocol, and too small to judge.
TINY_MODEL=HuggingFaceTB/SmolLM2-360M-Instruct

# download URL FILE
download() {
  local meter=(--no-progress-meter)
  [[ ! -t 2 ]] || meter=(--progress-bar)
  [[ ! -f $2 ]] || return 0
  mkdir -p "$(dirname "$2")" &&
    curl --fail --location --retry 2 --continue-at - "${meter[@]}" --output "$2.part" "$1" &&
    mv "$2.part" "$2"
}

# Puts llama-server on the PATH.
install_llama() {
  local package=llama.cpp
  PATH=$PATH:$CACHE/llama/bin
  [[ $(uname) != Linux ]] || package='llama.cpp=*=cpu*'
  has llama-server || from_conda_forge "$CACHE/llama" "$package" || from_brew llama.cpp ||
    { say "llama-server is not installed. Install it, or micromamba." && false; }
}

# Each of these prints the path of a model file.
default_model() {
  local file=$CACHE/models/${MODEL_URL##*/}
  [[ -f $file ]] || say "Downloading ${MODEL_URL##*/} (2.5 GB, once)"
  download "$MODEL_URL" "$file" && echo "$file"
}

tiny_model() {
  local folder=$CACHE/models/${TINY_MODEL#*/} part
  if [[ ! -f $folder.gguf ]]; then
    say "Downloading and converting $TINY_MODEL (730 MB, once)"
    for part in config.json tokenizer.json tokenizer_config.json model.safetensors; do
      download "https://huggingface.co/$TINY_MODEL/resolve/main/$part" "$folder/$part" || return 1
    done
    python3 -m venv "$CACHE/gguf" && "$CACHE/gguf/bin/pip" install --quiet gguf >&2 &&
      "$CACHE/gguf/bin/python" "$ROOT/deploy/local/to_gguf.py" "$folder" "$folder.part" >&2 &&
      mv "$folder.part" "$folder.gguf" && rm -r "$folder" || return 1
  fi
  echo "$folder.gguf"
}

# start_llama MODEL_FILE: sets LLAMA_URL. The server ends with the calling script.
start_llama() {
  local port
  port=$(free_port)
  mkdir -p "$CACHE"
  say "Starting llama.cpp with $(basename "$1")"
  llama-server --model "$1" --host 127.0.0.1 --port "$port" --ctx-size 4096 --parallel 1 \
    </dev/null >"$CACHE/llama.log" 2>&1 &
  LLAMA_PID=$!
  trap 'kill "$LLAMA_PID" 2>/dev/null; wait' EXIT
  # shellcheck disable=SC2034  # The caller reads it.
  LLAMA_URL=http://127.0.0.1:$port/v1
  wait_until "$LLAMA_PID" 300 curl --fail --silent --output /dev/null "http://127.0.0.1:$port/health" ||
    { say "llama.cpp did not start; see $CACHE/llama.log" && false; }
}
