name: Run the suite
description: Runs make e2e, then publishes its summary, its JUnit file and, on failure, the evidence
inputs:
  name:
    description: A name for this job's artifacts
    required: true
  args:
    description: Options for pytest
    required: true
  cluster:
    description: local or kind
    required: true
  timeout-minutes:
    description: When to interrupt the suite. Keep it below the job's timeout, which would cancel the uploads
    required: true
runs:
  using: composite
  steps:
    - uses: ./.github/actions/setup
      with:
        cache-key: ${{ inputs.cluster }}
    - run: timeout --signal=INT --kill-after=1m "${TIMEOUT_MINUTES}m" make e2e
      shell: bash
      env:
        ARGS: --cluster ${{ inputs.cluster }} ${{ inputs.args }}
        TIMEOUT_MINUTES: ${{ inputs.timeout-minutes }}
    - if: ${{ !cancelled() && hashFiles('build/e2e/summary.md') }}
      run: cat build/e2e/summary.md >> "$GITHUB_STEP_SUMMARY"
      shell: bash
    - if: ${{ !cancelled() }}
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: junit-${{ inputs.name }}
        path: build/junit.xml
    - if: ${{ failure() || cancelled() }}
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: evidence-${{ inputs.name }}
        path: build/e2e
        retention-days: 14
