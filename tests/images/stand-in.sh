#!/usr/bin/env bash
# Builds a stand-in for an official image from Debian's packages, for a machine that has Docker
# and no registry. It needs root. Usage: stand-in.sh rabbitmq|postgresql NAME:TAG
set -euo pipefail
# shellcheck source=deploy/local/common.sh
. "$(dirname "$0")/../../deploy/local/common.sh"

image=$2
! docker image inspect "$image" >/dev/null 2>&1 || exit 0
has mmdebstrap || from_apt mmdebstrap

# shellcheck disable=SC2016  # mmdebstrap expands $1, to the root of the new system.
case $1 in
rabbitmq)
  package=rabbitmq-server
  hook='echo "loopback_users.guest = false" >"$1/etc/rabbitmq/rabbitmq.conf"'
  settings=('EXPOSE 5672' 'USER rabbitmq' 'ENV HOME=/var/lib/rabbitmq LANG=C.UTF-8 RABBITMQ_LOGS=-'
    'CMD ["/usr/lib/rabbitmq/bin/rabbitmq-server"]')
  ;;
postgresql)
  package=postgresql
  hook="upload $ROOT/tests/images/postgres-entrypoint.sh /entrypoint.sh"
  settings=('EXPOSE 5432' 'USER postgres' 'ENV LANG=C.UTF-8' 'ENTRYPOINT ["bash", "/entrypoint.sh"]')
  ;;
*) say "There is no stand-in for $1" && exit 1 ;;
esac

say "Building $image"
archive=$(mktemp --suffix .tar)
trap 'rm -f "$archive"' EXIT
mmdebstrap --quiet --variant=essential --include="$package" --customize-hook="$hook" bookworm "$archive"
docker import "${settings[@]/#/--change=}" "$archive" "$image"
