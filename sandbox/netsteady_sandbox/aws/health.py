"""A target group's health check, for ELB and Lattice alike."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HealthCheck:
    """The defaults are those of an Application Load Balancer's group, and of a Lattice group."""

    interval: float = 30
    timeout: float = 5
    healthy_threshold: int = 5  # for an unhealthy target: a new one need pass only one check
    unhealthy_threshold: int = 2
    protocol: str = "HTTP"  # or HTTPS, or TCP
    port: int = 0  # 0 is the target's own
    path: str = "/"
    codes: str = "200"  # such as "200,204" or "200-299"

    def accepts(self, status: int) -> bool:
        ranges = (part.split("-") for part in self.codes.split(","))
        return any(int(bounds[0]) <= status <= int(bounds[-1]) for bounds in ranges)
