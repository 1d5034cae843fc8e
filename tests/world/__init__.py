"""Whole services in the test's process, on a simulated clock: minutes of a cluster's life take milliseconds.

Reconcilers, queues, safeguards, the Lease and the AWS client are the product's own. The API server is a
dictionary, and AWS is the sandbox's stand-in, called without HTTP. Whatever depends on the real API server
or on the gateway belongs in the live tests.
"""

from .apiserver import ApiServer, key_of, merged
from .clock import START, now
from .processes import Process, World, simulate, simulated, simulation

__all__ = [
    "START",
    "ApiServer",
    "Process",
    "World",
    "key_of",
    "merged",
    "now",
    "simulate",
    "simulated",
    "simulation",
]
