"""A search for faults that nobody listed: every mistake that the manifests and AWS's API allow, tried on a
serving estate in the simulated world and judged by where requests go. `python -m tests.search` runs all."""
