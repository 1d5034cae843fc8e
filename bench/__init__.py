"""Benchmarks. Each module runs with `python -m bench.NAME` and prints a table."""
