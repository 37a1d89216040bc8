#!/usr/bin/env bash
# Runs a command with JUROR_TEST_MODEL_URL set to llama.cpp's own server, with a model that is
# enough to prove the protocol, and too small to judge.
set -euo pipefail
# shellcheck source=deploy/local/common.sh
. "$(dirname "$0")/../deploy/local/common.sh"
# shellcheck source=deploy/local/llama.sh
. "$ROOT/deploy/local/llama.sh"

package=llama.cpp
[[ $(uname) != Linux ]] || package='llama.cpp=*=cpu*'
PATH=$PATH:$CACHE/llama/bin
has llama-server || from_conda_forge "$CACHE/llama" "$package" || from_brew llama.cpp ||
  { say "llama-server is not installed. Install it, or micromamba." && exit 1; }

model=$(converted_model HuggingFaceTB/SmolLM2-360M-Instruct "730 MB" model.safetensors)
serve_model llama-server --model "$model" --ctx-size 4096 --parallel 1
JUROR_TEST_MODEL_URL=$LLAMA_URL "$@"
