"""A small stand-in for aws-load-balancer-controller, to run readiness beside it and to switch back to it.

It was written from that project's source, and does its steps in the same order, so it fails where the real
one fails when IAM denies it. It has not been compared with the real one, and leaves out:

- load balancers and listeners: an Ingress gets only target groups and bindings;
- Services of type LoadBalancer, Gateways, shared target groups, QUIC, IPv6 and named ports in `networking`;
- the validation of bindings, and the fallback to nodes whose state is unknown.

It polls where the real one watches, and takes a node's first security group for that of all its pods.
"""

from .controller import LoadBalancerController

__all__ = ["LoadBalancerController"]
