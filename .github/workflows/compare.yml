name: Compare
on:
  workflow_call:
    inputs:
      suite-repository:
        description: The repository of this suite, as OWNER/NAME
        type: string
        required: true
      suite-ref:
        description: The commit of this suite
        type: string
        required: true
      artifact:
        description: An artifact of the calling run that has base/yunikorn-scheduler and new/yunikorn-scheduler
        type: string
        required: true
      minutes:
        description: The duration of each shard, at most 30
        type: number
        default: 8
      shards:
        description: The shard numbers from 1, as a JSON array
        type: string
        default: "[1, 2, 3, 4]"
permissions:
  contents: read
jobs:
  compare:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(inputs.shards) }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ inputs.suite-repository }}
          ref: ${{ inputs.suite-ref }}
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          cache-key: local
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ inputs.artifact }}
          path: builds
      # An artifact does not keep file modes.
      - run: chmod +x builds/base/* builds/new/*
      - run: python -m pip install .
      # The interrupt comes before the job's timeout, which would cancel the upload.
      - run: >-
          timeout --signal=INT --kill-after=1m 45m
          yunikorn-e2e compare builds/base/yunikorn-scheduler builds/new/yunikorn-scheduler
          --minutes "$MINUTES" --shard "$SHARD" --seed "$GITHUB_RUN_NUMBER"
        env:
          MINUTES: ${{ inputs.minutes }}
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
      - if: ${{ !cancelled() && hashFiles('build/e2e/compare-*/comparison.md') }}
        run: cat build/e2e/compare-*/comparison.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: comparison-${{ matrix.shard }}
          path: build/e2e
          retention-days: 14
