# shellcheck shell=bash
# What the local start-up scripts share. Source it.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# Downloads and installs go here, and outlive `cargo clean`.
# shellcheck disable=SC2034  # The scripts that source this read it.
CACHE=${JUROR_CACHE:-$ROOT/.cache}

say() { printf '%s\n' "$*" >&2; }

has() { command -v "$1" >/dev/null 2>&1; }

listening() { (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

# answers PORT PATH: whether that gives HTTP 200.
answers() {
  listening "$1" && {
    printf 'GET %s HTTP/1.0\r\n\r\n' "$2" >&0
    grep -q '^HTTP.* 200 '
  } <>"/dev/tcp/127.0.0.1/$1"
}

# Below the ephemeral range, so that no outgoing connection takes it meanwhile.
free_port() {
  local port
  until port=$((20000 + $(od -An -N2 -tu2 /dev/urandom) % 12000)) && ! listening "$port"; do :; done
  echo "$port"
}

# wait_until PID SECONDS COMMAND...: fails if the process ends or the time passes first.
wait_until() {
  local pid=$1 deadline=$((SECONDS + $2))
  shift 2
  until "$@"; do
    kill -0 "$pid" 2>/dev/null && ((SECONDS < deadline)) || return 1
    sleep 0.2
  done
}

# one_at_a_time COMMAND...: waits until no other script is in this function. Tests start servers side
# by side, and without it one would use a half-installed server or find apt-get locked.
one_at_a_time() {
  { ! has flock || flock 9; } && "$@" 9<&-
} 9<"$ROOT/deploy/local/common.sh"

# from_conda_forge FOLDER PACKAGE...
from_conda_forge() {
  local tool
  for tool in micromamba mamba conda; do
    if has "$tool"; then
      say "Installing ${*:2} from conda-forge into $1"
      "$tool" create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}" >&2
      return
    fi
  done
  return 1
}

# from_apt PACKAGE...
from_apt() {
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  has apt-get || return 1
  ((EUID == 0)) || as_root=(sudo --non-interactive "${as_root[@]}")
  say "Installing $* with apt-get"
  "${as_root[@]}" apt-get update -qq >&2 &&
    "${as_root[@]}" apt-get install -qq --yes --no-install-recommends "$@" >&2
}

from_brew() { has brew && brew install "$1" >&2; }
