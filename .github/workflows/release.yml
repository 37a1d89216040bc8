name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - run: rustup update stable
      # The binary needs the glibc that it is built on, or a later one. The runner's is newer than
      # that of the image's base, so it is built in a container that has an older one.
      - name: Build
        run: |
          docker run --rm --volume "$PWD:/source" --workdir /source \
            --volume "$HOME/.cargo:/root/.cargo" --volume "$HOME/.rustup:/root/.rustup" \
            --volume /var/run/docker.sock:/var/run/docker.sock buildpack-deps:jammy bash -euc "
              apt-get update
              apt-get install --yes --no-install-recommends cmake docker.io docker-buildx python3-venv
              PATH=/root/.cargo/bin:\$PATH make dist"
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          ls dist/juror-"$version"-*.whl
          awk -v own="$version" '/^## / { shown = $2 == own; next } shown' CHANGELOG.md >"$RUNNER_TEMP/notes.md"
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes-file "$RUNNER_TEMP/notes.md" dist/*
