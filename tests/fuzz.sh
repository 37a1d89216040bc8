#!/usr/bin/env bash
# Runs each fuzz test under libFuzzer, and keeps what it finds in the cache. It needs a C++ compiler.
# Usage: fuzz.sh SECONDS
set -euo pipefail
# shellcheck source=deploy/local/common.sh
. "$(dirname "$0")/../deploy/local/common.sh"

# These flags have the compiler report coverage and comparisons. Naming the target keeps them away
# from build scripts, which do not link the fuzzer.
export RUSTFLAGS="--cfg fuzzing --cfg fuzzing_libfuzzer -Cpasses=sancov-module
  -Cllvm-args=-sanitizer-coverage-level=3 -Cllvm-args=-sanitizer-coverage-inline-8bit-counters
  -Cllvm-args=-sanitizer-coverage-pc-table -Cllvm-args=-sanitizer-coverage-trace-compares"
RUSTFLAGS=${RUSTFLAGS//$'\n'/}
# Unless libFuzzer itself is optimised, its own bookkeeping takes nearly all of the time.
cargo_test=(cargo test --locked --package juror-files --package juror-engine --lib
  --config profile.dev.package.bolero-libfuzzer.opt-level=3
  --target "$(rustc --print host-tuple)")

seeds=$(mktemp -d)
trap 'rm -rf "$seeds"' EXIT
tests=$("${cargo_test[@]}" -- --list fuzzing_ | sed -n 's/: test$//p')
[[ -n $tests ]]
for test in $tests; do
  name=${test##*::fuzzing_}
  kept=$CACHE/fuzz/$name
  mkdir -p "$kept/corpus" "$seeds/$name"
  JUROR_FUZZ_SEEDS=$seeds/$name \
    BOLERO_LIBFUZZER_ARGS="$kept/corpus $seeds/$name -artifact_prefix=$kept/ -max_total_time=$1 -max_len=65536 -timeout=20" \
    "${cargo_test[@]}" -- --exact "$test" --nocapture
done
