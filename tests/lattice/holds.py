"""Ways to get a route held, for the tests and the benchmark that count its calls."""

from .cases import rule

SWEEP = ("ListServices", "ListTargetGroups")  # every 30 s, whatever the routes do
BLUE, GREEN = "10.9.0.1:8080", "10.9.0.2:8080"


def serve_shop(world):
    """The route shop sends everything to blue. green's pod is ready, and never passes AWS's check."""
    for name, target in (("blue", BLUE), ("green", GREEN)):
        world.backend(name)
        world.endpoints(name, world.pod(f"{name}-1", target.partition(":")[0]))
    world.lattice.health["10.9.0.2"] = "UNHEALTHY"
    world.route("shop", rule("/", "blue"), rule("/a", "blue"))
    world.start(30)


def stall(world):
    world.route("shop", rule("/", "green"), rule("/a", "green"))


def pause(world):
    world.cluster.patch("HTTPRoute", "shop", {"metadata": {"annotations": {"netsteady.io/paused": "true"}}})
    world.route("shop", rule("/", "green"))


def mistype_the_selector(world):
    world.endpoints("blue")


def take_the_name(world):
    world.route("copy", rule("/", "blue"), notes={"service-name-override": "shop-default"})


def take_the_hostname(world):
    for name in ("first", "second"):
        world.route(name, rule("/", "blue"), hostnames=["shop.example.com"])


def break_the_auth_policy(world):
    world.policy("IAMAuthPolicy", "broken", "HTTPRoute/closed", policy="not JSON")
    world.route("closed", rule("/", "blue"))


CLUSTER_HOLDS = {
    "paused": pause,
    "braked": mistype_the_selector,
    "another route has its name": take_the_name,
    "another route has its hostname": take_the_hostname,
    "its auth policy is invalid": break_the_auth_policy,
}
HOLDS = {"a handover to a backend that is never healthy": stall, **CLUSTER_HOLDS}
