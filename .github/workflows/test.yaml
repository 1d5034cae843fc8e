name: test
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # make e2e upgrades from an earlier commit.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: bash .ci/run
