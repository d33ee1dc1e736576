name: Set up
description: Python, the cache of programs, and the user namespaces that a local cluster needs
inputs:
  cache-key:
    description: The set of programs that the job needs. Jobs share a key, since a repository has 10 GB of cache
    required: true
runs:
  using: composite
  steps:
    - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: "3.11"
    - uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        # Go's module and build caches are most of the size, and are not needed once the programs are built.
        path: |
          ~/.cache/pytest-yunikorn/*
          !~/.cache/pytest-yunikorn/go-work
          !~/.cache/pytest-yunikorn/conda-index
        key: programs-${{ runner.arch }}-${{ inputs.cache-key }}-${{ hashFiles('src/pytest_yunikorn/programs/tools.py', 'embedded/**') }}
        restore-keys: programs-${{ runner.arch }}-
    - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      shell: bash
