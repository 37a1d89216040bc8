#!/usr/bin/env bash
# Runs RabbitMQ, PostgreSQL, two workers and Prometheus on loopback, until Ctrl-C or SIGTERM.
# Usage: fleet.sh JUROR_BINARY [CONFIG]. The queues and the store are thrown away at the end.
# With TRAFFIC set, it submits the example jobs every few seconds.
set -euo pipefail
# shellcheck source=deploy/local/common.sh
. "$(dirname "$0")/common.sh"
# Each child gets a process group of its own, so that Ctrl-C comes here and they stop in order.
set -m

juror=$1 config=${2:-}
folder=$CACHE/fleet
mkdir -p "$folder"
if [[ -f $folder/pid ]] && kill -0 "$(cat "$folder/pid")" 2>/dev/null; then
  say "A fleet is running already, as process $(cat "$folder/pid")."
  exit 2
fi
if [[ -z $config ]]; then
  config=$folder/juror.toml
  rm -f "$config"
  if [[ -n ${OPENAI_API_KEY:-}${ANTHROPIC_API_KEY:-}${GEMINI_API_KEY:-} ]]; then
    "$juror" init "$folder" >/dev/null
  else
    rm -rf "$folder/rubrics"
    : >"$config"
    say "There is no API key, so only exact rubrics can be scored. CONFIG=PATH names a config."
  fi
fi
config=$(cd "$(dirname "$config")" && pwd)/$(basename "$config")
# A mistake in the config shows now, and not after the servers have started.
mistake=$(JUROR_STORE=sqlite://$folder/none.db "$juror" --config "$config" results 2>&1) ||
  { say "$mistake" && exit 2; }

pipes=$(mktemp -d)
mkfifo "$pipes"/{life,postgres,rabbitmq,prometheus}
workers=() addresses=()
stop() {
  trap '' INT TERM HUP
  set +m
  if ((${#workers[@]})); then
    say "Stopping the workers, once their calls finish."
    kill "${workers[@]}" 2>/dev/null || true
    wait "${workers[@]}" || true
  fi
  exec 3>&- 4<&- 5<&- 6<&-
  wait
  rm -rf "$pipes" "$folder"/{env,pid}
  say "The fleet has stopped."
}
echo $$ >"$folder/pid"
trap stop EXIT
trap 'exit 0' INT TERM HUP

# The servers live for as long as this script keeps their input open.
say "Starting RabbitMQ and PostgreSQL."
exec 3<>"$pipes/life"
for server in postgres rabbitmq; do
  "$ROOT/deploy/local/$server.sh" <"$pipes/life" >"$pipes/$server" 3>&- &
done
exec 4<"$pipes/postgres" 5<"$pipes/rabbitmq"
read -r JUROR_STORE <&4
read -r JUROR_BROKER <&5
export JUROR_STORE JUROR_BROKER

for worker in 1 2; do
  log=$folder/worker-$worker.log address=127.0.0.1:$(free_port)
  JUROR_LISTEN=$address "$juror" --config "$config" work </dev/null >"$log" 2>&1 3>&- &
  workers+=($!) addresses+=("$address")
  if ! wait_until $! 60 answers "${address#*:}" /readyz; then
    cat "$log" >&2
    exit 1
  fi
  say "Worker $worker: http://$address/, logging to $log"
done
"$ROOT/deploy/local/prometheus.sh" "${addresses[@]}" <"$pipes/life" >"$pipes/prometheus" 3>&- &
exec 6<"$pipes/prometheus"
read -r prometheus <&6
say "Prometheus: $prometheus"

(
  umask 077
  printf 'export JUROR_STORE=%q JUROR_BROKER=%q\n' "$JUROR_STORE" "$JUROR_BROKER" >"$folder/env"
  printf 'juror() { %q --config %q "$@"; }\n' "$juror" "$config" >>"$folder/env"
)
cat <<TEXT
The fleet is ready, and Ctrl-C stops it. In another terminal:

  . $(printf %q "$folder/env")
  juror submit $(printf %q "$ROOT/examples/structured.jsonl")
  juror results
TEXT

# Each round has new ids and the same samples, so a judge is paid for the first alone.
examples=("$ROOT/examples/structured.jsonl")
! grep -q '^\[judges.default\]' "$config" || examples+=("$ROOT/examples/conversations.jsonl")
while [[ -n ${TRAFFIC:-} ]] && kill -0 "${workers[@]}"; do
  sed "s/\"id\": *\"/&$SECONDS-/" "${examples[@]}" | "$juror" --config "$config" submit - >/dev/null
  read -r -t 3 _ <&6 || true
done
wait "${workers[@]}"
