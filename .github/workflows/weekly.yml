name: Weekly
on:
  schedule:
    - cron: "43 3 * * 0"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  mutants:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
      - run: rustup update stable
      - run: cargo install --locked cargo-mutants
      - run: make mutants
