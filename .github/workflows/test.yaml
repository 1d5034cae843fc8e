name: test
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The upgrade tests start from earlier commits.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test

  # GitHub's own runners cannot host the cluster: see docs/testing.md. Set the variable E2E_RUNNER to the label of
  # one that can, or this job shows as skipped. It runs as root there, so it never runs a fork's code.
  e2e:
    if: vars.E2E_RUNNER != '' && !github.event.pull_request.head.repo.fork
    runs-on: ${{ vars.E2E_RUNNER }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: make e2e
