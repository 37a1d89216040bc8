#!/usr/bin/env bash
# Runs a throwaway RabbitMQ on free loopback ports, and installs one first if there is none.
# It prints the broker's URL once that is ready, and cleans up when its standard input closes.
# Usage: rabbitmq.sh [NODES]. A cluster's URLs share one line.
#
# Each line of input is a command, and is answered with one line when done:
#   kill NODE | stop NODE | start NODE | ctl NODE ARGUMENTS...    (nodes count from 0)
# JUROR_RABBITMQ_SERVER names the launcher to use.
# JUROR_TLS_FOLDER names a folder with cert.pem and key.pem, to serve TLS and nothing else.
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
install_if_missing() {
  launcher >/dev/null || from_conda_forge "$CACHE/rabbitmq" rabbitmq-server ||
    from_apt rabbitmq-server || from_brew rabbitmq
}
one_at_a_time install_if_missing || true
if ! server=$(launcher); then
  say "RabbitMQ is not installed, and could not be. Install rabbitmq-server or micromamba."
  exit 1
fi
# A conda prefix brings its own Erlang.
[[ $server != */lib/rabbitmq/sbin/* ]] || PATH=${server%/lib/rabbitmq/sbin/*}/bin:$PATH
[[ $server != */opt/rabbitmq/* ]] || PATH=${server%/rabbitmq/sbin/*}/erlang/bin:$PATH

data=$(mktemp -d)
launched=() ports=() cluster_ports=() urls=()
clean_up() {
  # The data is thrown away, so there is nothing to shut down gently for.
  exec 2>/dev/null
  # shellcheck disable=SC2046  # One word for each process.
  kill -9 "$epmd" "${launched[@]}" $(awk 1 "$data"/*.pid) || true
  wait
  rm -rf "$data"
}

echo '[].' >"$data/plugins"
: >"$data/env"
ERL_EPMD_PORT=$(free_port)
export HOME=$data ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT RABBITMQ_CONF_ENV_FILE=$data/env \
  RABBITMQ_ENABLED_PLUGINS_FILE=$data/plugins RABBITMQ_MNESIA_BASE=$data/mnesia \
  RABBITMQ_LOG_BASE=$data/log

# Erlang would start epmd as a daemon, which would outlive this script.
epmd </dev/null >"$data/output" 2>&1 &
epmd=$!
trap clean_up EXIT
wait_until "$epmd" 10 listening "$ERL_EPMD_PORT"

name() { echo "juror${ports[$1]}@localhost"; }

ctl() { "${server%/*}/rabbitmqctl" --quiet --node "$(name "$1")" "${@:2}" </dev/null; }

start() {
  RABBITMQ_NODENAME=$(name "$1") RABBITMQ_DIST_PORT=${cluster_ports[$1]} \
  RABBITMQ_CONFIG_FILE=$data/$1.conf RABBITMQ_PID_FILE=$data/$1.pid \
    "$server" </dev/null >>"$data/output" 2>&1 &
  launched[$1]=$!
  if ! wait_until $! 120 listening "${ports[$1]}"; then
    say "RabbitMQ did not start:"
    tail -n 30 "$data/output" >&2
    exit 1
  fi
}

# end NODE SIGNAL
end() {
  kill "-$2" "$(cat "$data/$1.pid")"
  wait "${launched[$1]}" 2>/dev/null || true
  unset "launched[$1]"
  rm -f "$data/$1.pid"
}

for ((node = 0; node < ${1:-1}; node++)); do
  ports+=("$(free_port)") cluster_ports+=("$(free_port)")
  address=127.0.0.1:${ports[node]}
  echo "distribution.listener.interface = 127.0.0.1" >"$data/$node.conf"
  if [[ -z ${JUROR_TLS_FOLDER:-} ]]; then
    echo "listeners.tcp.1 = $address"
    urls+=("amqp://guest:guest@$address/%2f")
  else
    printf '%s\n' "listeners.tcp = none" "listeners.ssl.1 = $address" \
      "ssl_options.certfile = $JUROR_TLS_FOLDER/cert.pem" "ssl_options.verify = verify_none" \
      "ssl_options.keyfile = $JUROR_TLS_FOLDER/key.pem" "ssl_options.fail_if_no_peer_cert = false"
    urls+=("amqps://guest:guest@$address/%2f")
  fi >>"$data/$node.conf"
  start "$node"
  if ((node > 0)); then
    { ctl "$node" stop_app && ctl "$node" join_cluster "$(name 0)" && ctl "$node" start_app; } >&2
  fi
done

echo "${urls[*]}"
while read -r -a words; do
  case ${words[0]:-} in
  kill) end "${words[1]}" KILL ;;
  stop) end "${words[1]}" TERM ;;
  start) start "${words[1]}" ;;
  ctl) ctl "${words[@]:1}" | tr '\n' ' ' ;;
  *) say "There is no command ${words[*]}" && exit 1 ;;
  esac
  echo "done"
done
