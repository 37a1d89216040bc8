#!/usr/bin/env bash
# Builds a stand-in for an official image from Debian's packages, for a machine that has Docker
# and no registry. It needs root. Usage: stand-in.sh rabbitmq|postgresql|prometheus|rust|debian NAME:TAG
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
  hook="cp '$ROOT/tests/images/postgres-entrypoint.sh' \"\$1/entrypoint.sh\"
    chroot \"\$1\" install -d -m 700 -o postgres /var/lib/postgresql/data"
  settings=('EXPOSE 5432' 'USER postgres' 'ENV LANG=C.UTF-8' 'ENTRYPOINT ["bash", "/entrypoint.sh"]')
  ;;
prometheus)
  package=prometheus,wget
  hook='chroot "$1" install -d -o nobody /prometheus'
  settings=('USER nobody' 'ENTRYPOINT ["prometheus"]')
  ;;
rust)
  # With this machine's toolchain and the crates that it has fetched.
  cargo fetch --locked --quiet --manifest-path "$ROOT/Cargo.toml"
  package=ca-certificates,gcc,libc6-dev
  export SYSROOT CARGO_HOME=${CARGO_HOME:-$HOME/.cargo}
  SYSROOT=$(rustc --print sysroot)
  hook='cp -a "$SYSROOT/bin" "$SYSROOT/lib" "$1/usr/local" && mkdir "$1/cargo" &&
    find "$CARGO_HOME" -maxdepth 1 \( -name registry -o -name "config*" \) -exec cp -a {} "$1/cargo" \;'
  settings=('ENV CARGO_HOME=/cargo CARGO_NET_OFFLINE=true')
  ;;
debian)
  package=bash
  hook='cd "$1/usr/share" && rm -r doc locale man'
  settings=('CMD ["bash"]')
  ;;
*) say "There is no stand-in for $1" && exit 1 ;;
esac

say "Building $image"
archive=$(mktemp --suffix .tar)
trap 'rm -f "$archive"' EXIT
mmdebstrap --quiet --variant=essential --include="$package" --customize-hook="$hook" bookworm "$archive"
docker import "${settings[@]/#/--change=}" "$archive" "$image"
