#!/usr/bin/env bash
# Scores the example traffic with the best judge to be had. Usage: run.sh JUROR_BINARY
# JUROR_MODEL_FILE names a GGUF file to use in place of the default local model.
set -euo pipefail
# shellcheck source=deploy/local/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=deploy/local/llama.sh
. "$(dirname "$0")/llama.sh"

CAP_USD=0.05

juror=$1
project=$CACHE/run
config=$project/juror.toml
mkdir -p "$project"
rm -f "$config"
cd "$ROOT"
unset JUROR_STORE

score() { "$juror" --config "$config" score --max-usd "$CAP_USD" -; }
all_traffic() { cat examples/structured.jsonl examples/conversations.jsonl; }

if [[ -n ${OPENAI_API_KEY:-}${ANTHROPIC_API_KEY:-}${GEMINI_API_KEY:-} ]]; then
  "$juror" init "$project" >/dev/null
  say "Judging with $(sed -n 's/^model = //p' "$config"), for at most \$$CAP_USD."
  all_traffic | score
elif install_llama && model=${JUROR_MODEL_FILE:-$(default_model || measured_model)} && start_llama "$model"; then
  cat >"$config" <<TOML
concurrency = 1

[judges.default]
base_url = "$LLAMA_URL"
model = "$(basename "$model" .gguf)"
usd_per_million = { input = 0, output = 0 }
temperature = 0
structured_output = "json_object"
max_reason_chars = 400
timeout_seconds = 600
TOML
  say "Judging with $(basename "$model" .gguf), on this machine."
  all_traffic | score
else
  : >"$config"
  score <examples/structured.jsonl
  say
  say "No model could be had, so only the exact rubric was scored. To name a judge, set"
  say "OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY and run this again, or add"
  say "[judges.default] to a juror.toml of your own: see docs/judges.md."
fi
