#!/usr/bin/env bash
# Runs a throwaway Prometheus with Juror's rules on a free loopback port, and installs one first if
# there is none. It prints the server's URL once that is ready, and cleans up when its standard input
# closes. Usage: prometheus.sh HOST:PORT...
#
# Each line of input is a command for promtool, and is answered with `ok` or with what that found.
set -euo pipefail
# shellcheck source=deploy/local/common.sh
. "$(dirname "$0")/common.sh"

PATH=$PATH:$CACHE/prometheus/bin
install_if_missing() {
  has promtool || from_apt prometheus || from_conda_forge "$CACHE/prometheus" prometheus ||
    from_brew prometheus
}
one_at_a_time install_if_missing ||
  { say "Prometheus is not installed, and could not be." && exit 1; }

data=$(mktemp -d) port=$(free_port) interval=${JUROR_SCRAPE_INTERVAL:-5s}
cat >"$data/prometheus.yml" <<YAML
global: {scrape_interval: $interval, evaluation_interval: $interval}
rule_files: ["$ROOT/deploy/prometheus/rules.yml"]
scrape_configs:
  - job_name: juror
    static_configs: [{targets: [$(printf '"%s", ' "$@")]}]
YAML
prometheus --config.file "$data/prometheus.yml" --storage.tsdb.path "$data/tsdb" \
  --web.listen-address "127.0.0.1:$port" </dev/null >"$data/output" 2>&1 &
server=$!
trap 'kill "$server"; wait; rm -rf "$data"' EXIT
wait_until "$server" 60 answers "$port" /-/ready || { cat "$data/output" >&2 && exit 1; }

echo "http://127.0.0.1:$port"
cd "$ROOT/deploy/prometheus"
while read -r -a words; do
  # `check metrics FILE` reads the file as its input.
  input=/dev/null
  [[ ${words[1]} != metrics ]] || { input=${words[2]} && unset 'words[2]'; }
  if found=$(promtool "${words[@]}" <"$input" 2>&1); then echo ok; else echo "${found//$'\n'/ }"; fi
done
