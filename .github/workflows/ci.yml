name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    container:
      # The reference tools are Debian 12's.
      image: rust:1.95-bookworm
      # The tests mount file systems, trace processes and start sandboxes.
      options: --privileged
    steps:
      - uses: actions/checkout@v4
        with:
          # scripts/test-install clones the checkout, which Cargo cannot do from a shallow one.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory '*'
      - run: rustup component add clippy rustfmt
      - run: .ci/run
