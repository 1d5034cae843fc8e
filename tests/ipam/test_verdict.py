"""`plan --fail-on=harm` for ipam, as a pipeline runs it."""

import yaml

from tests.cli.laptop import Laptop

from .scene import node, pool, service_cidr, term

EAST, WEST = {"zone": "east"}, {"zone": "west"}
SUCCESSOR = pool("next", 8, "10.1.0.0/16", terms=[term("zone Exists")], finalizers=())

# What is applied, what is deleted, and the words that say what is harmed.
EDITS = {
    "a new ClusterCIDR and its first node": ([SUCCESSOR, node("new", labels=WEST)], [], None),
    "a node that nothing selects": ([node("new", labels=WEST)], [], "no ClusterCIDR in service selects it"),
    "an invalid ClusterCIDR": ([pool("bad", 9, "10.2.0.0/24")], [], "perNodeHostBits is 9"),
    "a Service range over a node": ([service_cidr("more", "10.0.0.0/23")], [], "ServiceCIDR more"),
    "deleting the only ClusterCIDR": ([], ["clustercidr/east"], "a new node like served"),
    "replacing it": ([SUCCESSOR], ["clustercidr/east"], None),
}


def test_the_verdict_on_each_edit_leaves_out_the_problem_that_was_there(cluster, aws):
    cluster.apply(pool("east", 8, "10.0.0.0/16", terms=[term("zone In east")]))
    cluster.apply(node("served", "10.0.0.0/24", labels=EAST), node("stranded"))
    laptop = Laptop(cluster, aws)
    for name, (applied, deleted, words) in EDITS.items():
        flags = [*(["-f", "-"] if applied else []), *(f"--delete={key}" for key in deleted)]
        text = yaml.safe_dump_all(applied)
        done = laptop.run("plan", "ipam", "--fail-on=harm", *flags, stdin=text, code=None)
        said = " ".join(done.stdout.split())
        assert (done.returncode, (words or "") in said) == (2 if words else 0, True), f"{name}: {done.stdout}"
