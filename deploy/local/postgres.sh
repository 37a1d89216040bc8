#!/usr/bin/env bash
# Runs a throwaway PostgreSQL on a free loopback port, and installs one first if there is none.
# It prints the server's URL once that is ready, and cleans up when its standard input closes.
#
# Each line of input is a command, `crash` or `start`, and is answered with a line when done.
# JUROR_TLS_FOLDER names a folder with cert.pem and key.pem, to serve TLS and nothing else.
set -euo pipefail
# shellcheck source=deploy/local/common.sh
. "$(dirname "$0")/common.sh"

programs() {
  local path
  for path in /usr/lib/postgresql/*/bin/initdb "$(command -v initdb)" \
    {/opt/homebrew,/usr/local}/opt/postgresql*/bin/initdb "$CACHE/postgresql/bin/initdb"; do
    if [[ -x $path ]]; then
      dirname "$path"
      return
    fi
  done
  return 1
}

install_if_missing() {
  programs >/dev/null || from_apt postgresql || from_conda_forge "$CACHE/postgresql" postgresql ||
    from_brew postgresql@17
}
one_at_a_time install_if_missing || true
if ! bin=$(programs); then
  say "PostgreSQL is not installed, and could not be. Install postgresql or micromamba."
  exit 1
fi

data=$(mktemp -d)
server=
# Without a checkpoint, as in a power cut: the next start recovers from the log.
crash() {
  [[ -z $server ]] || kill -QUIT "$server" || true
  wait
  server=
}
trap 'crash; rm -rf "$data"' EXIT
cd "$data"

port=$(free_port)
tls=off connections=host query=
if [[ -n ${JUROR_TLS_FOLDER:-} ]]; then
  install -m 600 "$JUROR_TLS_FOLDER"/{cert,key}.pem .
  tls=on connections=hostssl query='?sslmode=verify-full'
fi
echo "$connections all all 127.0.0.1/32 scram-sha-256" >hba.conf
od -An -N12 -tx1 /dev/urandom | tr -d ' ' >password

# PostgreSQL refuses to run as root.
as_owner=(env)
if ((EUID == 0)); then
  chown -R nobody .
  as_owner=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)
fi

start() {
  "${as_owner[@]}" "$bin/postgres" -D cluster -h 127.0.0.1 -p "$port" -k '' -N 300 \
    -c hba_file="$data/hba.conf" -c ssl="$tls" \
    -c ssl_cert_file="$data/cert.pem" -c ssl_key_file="$data/key.pem" </dev/null >>output 2>&1 &
  server=$!
  wait_until "$server" 120 "$bin/pg_isready" --quiet --host 127.0.0.1 --port "$port"
}

if ! "${as_owner[@]}" "$bin/initdb" --no-sync --encoding UTF8 --locale C --username juror \
  --pwfile password cluster >output 2>&1 || ! start; then
  say "PostgreSQL did not start:"
  tail -n 30 output >&2
  exit 1
fi

echo "postgres://juror:$(cat password)@127.0.0.1:$port/postgres$query"
while read -r command; do
  case $command in
  crash) crash ;;
  start) start ;;
  *) say "There is no command $command" && exit 1 ;;
  esac
  echo "done"
done
