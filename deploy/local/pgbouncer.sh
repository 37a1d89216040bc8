#!/usr/bin/env bash
# Runs a throwaway PgBouncer in transaction mode on a free loopback port, and installs one first if
# there is none. It prints the URL of the database behind it once that is ready, and cleans up when
# its standard input closes. Usage: pgbouncer.sh POSTGRES_URL [SETTING=VALUE...]
#
# Each line of input is a command, `crash` or `start`, and is answered with a line when done.
set -euo pipefail
# shellcheck source=deploy/local/common.sh
. "$(dirname "$0")/common.sh"

PATH=$PATH:/usr/sbin
install_if_missing() { has pgbouncer || from_apt pgbouncer || from_brew pgbouncer; }
one_at_a_time install_if_missing ||
  { say "PgBouncer is not installed, and could not be." && exit 1; }

[[ ${1:-} =~ ^postgres://([^:]+):([^@]+)@([^:]+):([0-9]+)/([^?]+)$ ]] ||
  { say "Give the database as postgres://USER:PASSWORD@HOST:PORT/DATABASE." && exit 2; }
read -r user password host server_port database <<<"${BASH_REMATCH[*]:1}"

data=$(mktemp -d) port=$(free_port) server=
crash() {
  [[ -z $server ]] || kill -KILL "$server" || true
  wait 2>/dev/null
  server=
}
trap 'crash; rm -rf "$data"' EXIT
cd "$data"

echo "\"$user\" \"$password\"" >users.txt
cat >pgbouncer.ini <<INI
[databases]
$database = host=$host port=$server_port
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $port
unix_socket_dir =
auth_type = md5
auth_file = users.txt
pool_mode = transaction
$(printf '%s\n' "${@:2}")
INI

# PgBouncer refuses to run as root.
as_owner=()
if ((EUID == 0)); then
  chown -R nobody .
  as_owner=(--user nobody)
fi

start() {
  pgbouncer ${as_owner[@]+"${as_owner[@]}"} pgbouncer.ini </dev/null >>output 2>&1 &
  server=$!
  wait_until "$server" 60 listening "$port"
}
start || { say "PgBouncer did not start:" && tail -n 30 output >&2 && exit 1; }

echo "postgres://$user:$password@127.0.0.1:$port/$database"
while read -r command; do
  case $command in
  crash) crash ;;
  start) start ;;
  *) say "There is no command $command" && exit 1 ;;
  esac
  echo "done"
done
