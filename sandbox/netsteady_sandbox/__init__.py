"""A local control plane and AWS stand-ins, for the demo, tests and benchmarks."""
