#!/usr/bin/env bash
# Takes the README's first steps in an empty folder, with no key.
# Usage: first-steps.sh FOLDER_WITH_JUROR
set -euo pipefail
PATH=$(cd "$1" && pwd):$PATH
unset OPENAI_API_KEY ANTHROPIC_API_KEY GEMINI_API_KEY JUROR_STORE
export JUROR_PRICES_URL=off
scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$scratch"' EXIT
cd "$scratch"

juror init
juror score samples.jsonl | grep '"status":"scored"' >/dev/null
juror budget >/dev/null

mkfifo log
juror demo --port 0 2>log &
exec 3<log
address=$(grep -m 1 -o 'http://127[0-9.:]*' <&3)
curl --fail --silent --noproxy '*' "$address" | grep 'Corrected by labels' >/dev/null
echo "The first steps work with $(juror --version)."
