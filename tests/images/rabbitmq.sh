#!/usr/bin/env bash
# Builds a stand-in for the official RabbitMQ image from Debian's packages, for a machine that has
# Docker and no registry. It needs root. Usage: rabbitmq.sh NAME:TAG
set -euo pipefail
# shellcheck source=deploy/local/common.sh
. "$(dirname "$0")/../../deploy/local/common.sh"

image=$1
! docker image inspect "$image" >/dev/null 2>&1 || exit 0
has mmdebstrap || from_apt mmdebstrap

say "Building $image"
archive=$(mktemp --suffix .tar)
trap 'rm -f "$archive"' EXIT
# shellcheck disable=SC2016  # mmdebstrap expands $1, to the root of the new system.
mmdebstrap --quiet --variant=essential --include=rabbitmq-server \
  --customize-hook='echo "loopback_users.guest = false" >"$1/etc/rabbitmq/rabbitmq.conf"' \
  bookworm "$archive"
docker import --change 'EXPOSE 5672' --change 'USER rabbitmq' \
  --change 'ENV HOME=/var/lib/rabbitmq LANG=C.UTF-8 RABBITMQ_LOGS=-' \
  --change 'CMD ["/usr/lib/rabbitmq/bin/rabbitmq-server"]' "$archive" "$image"
