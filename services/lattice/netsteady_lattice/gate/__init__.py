"""The pod readiness gate: a webhook adds it to a backend's pods, and it opens when Lattice can use them."""
