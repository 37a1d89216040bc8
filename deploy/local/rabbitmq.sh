#!/usr/bin/env bash
# Runs a throwaway RabbitMQ on free loopback ports, and installs one first if there is none.
# It prints the broker's URL once that is ready, and cleans up when its standard input closes.
# JUROR_RABBITMQ_SERVER names the launcher to use.
set -euo pipefail
# shellcheck source=deploy/local/common.sh
. "$(dirname "$0")/common.sh"

# The wrappers that packages put on the PATH switch user and data folder, so they are passed over.
launcher() {
  local path
  for path in "${JUROR_RABBITMQ_SERVER:-}" "$CACHE/rabbitmq/lib/rabbitmq/sbin/rabbitmq-server" \
    /usr/lib/rabbitmq/bin/rabbitmq-server {/opt/homebrew,/usr/local}/opt/rabbitmq/sbin/rabbitmq-server; do
    if [[ -x $path ]]; then
      echo "$path"
      return
    fi
  done
  return 1
}

if [[ -n ${JUROR_RABBITMQ_SERVER:-} && ! -x $JUROR_RABBITMQ_SERVER ]]; then
  say "JUROR_RABBITMQ_SERVER is not a program: $JUROR_RABBITMQ_SERVER"
  exit 1
fi
launcher >/dev/null || from_conda_forge "$CACHE/rabbitmq" rabbitmq-server ||
  from_apt rabbitmq-server || from_brew rabbitmq || true
if ! server=$(launcher); then
  say "RabbitMQ is not installed, and could not be. Install rabbitmq-server or micromamba."
  exit 1
fi
# A conda prefix brings its own Erlang.
[[ $server != */lib/rabbitmq/sbin/* ]] || PATH=${server%/lib/rabbitmq/sbin/*}/bin:$PATH
[[ $server != */opt/rabbitmq/* ]] || PATH=${server%/rabbitmq/sbin/*}/erlang/bin:$PATH

data=$(mktemp -d)
started=()
clean_up() {
  # The data is thrown away, so there is nothing to shut down gently for.
  [[ ! -s $data/pid ]] || started+=("$(cat "$data/pid")")
  exec 2>/dev/null
  kill -9 "${started[@]}" || true
  wait
  rm -rf "$data"
}
trap clean_up EXIT

port=$(free_port)
printf 'listeners.tcp.1 = 127.0.0.1:%s\ndistribution.listener.interface = 127.0.0.1\n' "$port" >"$data/rabbitmq.conf"
echo '[].' >"$data/plugins"
: >"$data/env"
ERL_EPMD_PORT=$(free_port)
RABBITMQ_DIST_PORT=$(free_port)
export HOME=$data ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT RABBITMQ_DIST_PORT \
  RABBITMQ_NODENAME=juror$port@localhost RABBITMQ_CONFIG_FILE=$data/rabbitmq.conf \
  RABBITMQ_CONF_ENV_FILE=$data/env RABBITMQ_ENABLED_PLUGINS_FILE=$data/plugins \
  RABBITMQ_MNESIA_BASE=$data/mnesia RABBITMQ_LOG_BASE=$data/log RABBITMQ_PID_FILE=$data/pid

# Erlang would start epmd as a daemon, which would outlive this script.
epmd </dev/null >"$data/output" 2>&1 &
started+=($!)
wait_until $! 10 listening "$ERL_EPMD_PORT"
"$server" </dev/null >>"$data/output" 2>&1 &
started+=($!)
if ! wait_until $! 120 listening "$port"; then
  say "RabbitMQ did not start:"
  tail -n 30 "$data/output" >&2
  exit 1
fi

echo "amqp://guest:guest@127.0.0.1:$port/%2f"
while read -r _; do :; done
