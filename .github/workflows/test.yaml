name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        target: [test, test-image, test-kind]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          fetch-depth: 0 # the compatibility tests run an earlier release
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Cache the pinned programs
        uses: actions/cache@v5
        with:
          path: ~/.cache/scalegate/programs
          key: programs-${{ matrix.target }}-${{ hashFiles('controller/scalegate/sandbox/programs.py') }}
      - name: Allow the sandbox its user namespaces
        if: matrix.target != 'test-kind'
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: make ${{ matrix.target }}
