#!/usr/bin/env bash
# Runs a command once with Debian's RabbitMQ and once with conda-forge's, and installs them first.
# JUROR_RABBITMQ_SERVER names one launcher to use in their place.
set -euo pipefail
# shellcheck source=deploy/local/common.sh
. "$(dirname "$0")/../deploy/local/common.sh"

[[ -z ${JUROR_RABBITMQ_SERVER:-} ]] || exec "$@"

debian=/usr/lib/rabbitmq/bin/rabbitmq-server
conda=$CACHE/rabbitmq/lib/rabbitmq/sbin/rabbitmq-server
if ! { [[ -x $debian ]] || from_apt rabbitmq-server; } ||
  ! { [[ -x $conda ]] || from_conda_forge "$CACHE/rabbitmq" rabbitmq-server; }; then
  say "This needs apt-get and micromamba. Or set JUROR_RABBITMQ_SERVER, to test one RabbitMQ."
  exit 1
fi
for launcher in "$debian" "$conda"; do
  say "With $launcher"
  JUROR_RABBITMQ_SERVER=$launcher "$@"
done
