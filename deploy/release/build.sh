#!/usr/bin/env bash
# Builds the wheel, the tarball and the image into dist/, all from one binary, and tries each.
# RUNTIME_IMAGE names the image's base, whose glibc must be no older than this host's. NO_IMAGE=1 needs no Docker.
set -euo pipefail
# shellcheck source=deploy/local/common.sh
. "$(dirname "$0")/../local/common.sh"
cd "$ROOT"

[[ -x $CACHE/maturin/bin/maturin ]] ||
  { python3 -m venv "$CACHE/maturin" && "$CACHE/maturin/bin/pip" install --quiet 'maturin>=1.8,<2'; }
rm -rf dist
"$CACHE/maturin/bin/maturin" build --profile dist --locked --manifest-path workers/Cargo.toml --out dist

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python3 -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install --quiet --no-index dist/*.whl
tests/first-steps.sh "$scratch/venv/bin"

version=$("$scratch/venv/bin/juror" --version | cut -d ' ' -f 2)
name=juror-$version-$(rustc --print host-tuple)
mkdir "$scratch/$name"
cp -R "$scratch/venv/bin/juror" README.md CHANGELOG.md ARCHITECTURE.md LICENSE docs schemas "$scratch/$name"
cp workers/engine/src/judge/price/data/NOTICE "$scratch/$name"
tar --create --gzip --file "dist/$name.tar.gz" --directory "$scratch" "$name"

if [[ -z ${NO_IMAGE:-} ]]; then
  cp /etc/ssl/certs/ca-certificates.crt "$scratch/$name"
  # The Dockerfile's last stage, with this binary in place of one that it compiles.
  sed -e '/^FROM .* AS build$/,/^$/d' -e 's|--from=build [^ ]*/||' deploy/Dockerfile >"$scratch/$name/Dockerfile"
  docker build --network none --tag "juror:$version" ${RUNTIME_IMAGE:+--build-arg "RUNTIME_IMAGE=$RUNTIME_IMAGE"} "$scratch/$name"
  docker run --rm --network none "juror:$version" --version
  docker save "juror:$version" | gzip >"dist/$name.image.tar.gz"
fi
(cd dist && sha256sum -- * >"$scratch/sums" && mv "$scratch/sums" SHA256SUMS)
ls -l dist
