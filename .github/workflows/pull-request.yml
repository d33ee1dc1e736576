name: Pull request
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true
jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 25
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          cache-key: checks
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends docker-registry
      - run: make lint
      - run: make test
  local:
    runs-on: ubuntu-24.04
    timeout-minutes: 25
    strategy:
      fail-fast: false
      matrix:
        yunikorn: [1.6.0, 1.7.0, 1.8.0, 1.9.0, core]
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/e2e
        with:
          name: local-${{ matrix.yunikorn }}
          cluster: local
          timeout-minutes: 20
          args: --yunikorn ${{ matrix.yunikorn }}
  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 35
    strategy:
      fail-fast: false
      matrix:
        kubernetes: ["1.32", "1.34"]
        shard: [1, 2, 3]
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/e2e
        with:
          name: kind-${{ matrix.kubernetes }}-${{ matrix.shard }}
          cluster: kind
          timeout-minutes: 30
          args: --kubernetes ${{ matrix.kubernetes }} --yunikorn-shard ${{ matrix.shard }}/3
