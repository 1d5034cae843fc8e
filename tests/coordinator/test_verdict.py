"""`plan --fail-on=harm` for coordinator, as a pipeline runs it."""

import yaml

from tests.cli.laptop import Laptop

from . import objects as make

A, B, C = "10.1.0.0/16", "10.2.0.0/16", "10.3.0.0/16"

# What is applied, what is deleted, and the words that say what is harmed.
EDITS = {
    "a new pool, and an old one disabled": (
        [make.calico_pool("c", C), make.calico_pool("b", B, disabled=True)],
        [],
        None,
    ),
    "a deleted pool": ([], ["ippool/b"], f"no route to {B}"),
    "another CNI's type": ([make.coordinator("cilium")], [], "Synced becomes NotReady"),
    "a mistyped type": ([make.coordinator("calcio")], [], "unsupported podCIDRType"),
    "a second object": ([make.coordinator("none", "other")], [], "whichever is listed first"),
    "deleting the object": ([], ["spidercoordinator/default"], "It does not exist"),
}


def test_the_verdict_on_each_edit(cluster, aws):
    cluster.apply(make.calico_pool("a", A), make.calico_pool("b", B), make.coordinator("calico"))
    cluster.patch("SpiderCoordinator", "default", {"status": make.synced(A, B)}, subresource="status")
    laptop = Laptop(cluster, aws)
    for name, (applied, deleted, words) in EDITS.items():
        flags = [*(["-f", "-"] if applied else []), *(f"--delete={key}" for key in deleted)]
        text = yaml.safe_dump_all(applied)
        done = laptop.run("plan", "coordinator", "--fail-on=harm", *flags, stdin=text, code=None)
        said = " ".join(done.stdout.split())
        assert (done.returncode, (words or "") in said) == (2 if words else 0, True), f"{name}: {done.stdout}"
