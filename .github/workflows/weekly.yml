name: Weekly
on:
  schedule:
    - cron: 17 3 * * 1
  workflow_dispatch:
permissions:
  contents: read
jobs:
  kubernetes:
    runs-on: ubuntu-24.04
    timeout-minutes: 50
    strategy:
      fail-fast: false
      matrix:
        # The versions that YuniKorn 1.9 supports, and the newer ones that kind has node images for.
        kubernetes: ["1.24", "1.25", "1.26", "1.27", "1.28", "1.29", "1.30", "1.31", "1.32", "1.33", "1.34", "1.35", "1.36", "1.37"]
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/e2e
        with:
          name: kind-${{ matrix.kubernetes }}
          cluster: kind
          timeout-minutes: 45
          args: --kubernetes ${{ matrix.kubernetes }}
  stock-timers:
    runs-on: ubuntu-24.04
    timeout-minutes: 50
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/e2e
        with:
          name: stock-timers
          cluster: local
          timeout-minutes: 45
          args: --yunikorn-timers stock
