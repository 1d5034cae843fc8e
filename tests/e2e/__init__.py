"""The chart in real pods, carrying real requests. `make e2e` runs it, and docs/testing.md describes it."""
