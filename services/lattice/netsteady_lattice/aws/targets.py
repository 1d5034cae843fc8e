"""How VPC Lattice's targets go into the shared cache."""

from netsteady.plan import AwsCall, Outcome
from netsteady.targets import TargetCache
from netsteady_lattice.plan.observed import Target

READ_LAG = 30.0  # seconds after which we trust a read that does not show our write


class KnownTargets(TargetCache[Target, str]):
    def __init__(self) -> None:
        super().__init__(lambda state: state != "DRAINING", READ_LAG)

    def learn(self, call: AwsCall, outcome: Outcome) -> None:
        """A call can succeed and still refuse some of its targets."""
        refused = {(failed.get("id"), failed.get("port")) for failed in outcome.reply.get("unsuccessful", ())}
        targets = {Target(target["id"], target["port"]) for target in call.params["targets"]} - refused
        state = "INITIAL" if call.operation == "RegisterTargets" else "DRAINING"
        self.written(call.params["targetGroupIdentifier"], dict.fromkeys(targets, state), outcome.result)
