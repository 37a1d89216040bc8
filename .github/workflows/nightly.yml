name: Nightly
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  nightly:
    strategy:
      fail-fast: false
      matrix:
        target: [test-api, test-otel, test-sinks, test-clients, test-model, test-chaos, fuzz, simulate, soak]
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
      - uses: mamba-org/setup-micromamba@v3
      - run: rustup update stable
      - uses: Swatinem/rust-cache@v2
        with:
          key: ${{ matrix.target }}
      # Each night's search goes on from the inputs that earlier nights found.
      - if: matrix.target == 'fuzz'
        uses: actions/cache@v5
        with:
          path: .cache/fuzz
          key: fuzz-corpus-${{ github.run_id }}
          restore-keys: fuzz-corpus-
      - run: .ci/run ${{ matrix.target }}
  # These targets build their images from Debian's packages, which needs root.
  with-docker:
    strategy:
      fail-fast: false
      matrix:
        target: [test-container, test-deploy]
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
      - uses: mamba-org/setup-micromamba@v3
      - run: rustup update stable
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/run ${{ matrix.target }}
