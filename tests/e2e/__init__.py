"""The chart in real pods, carrying real requests. `make e2e` runs it, and docs/e2e.md describes it."""
