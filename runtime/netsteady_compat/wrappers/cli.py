"""The command's released names that its own code no longer has."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from netsteady.model.descriptor import SERVICES
from netsteady.model.resources import Resource
from netsteady_cli import components
from netsteady_cli.doctor import checks
from netsteady_cli.doctor.checks import controllers, leftovers

readiness, lattice, coordinator, ipam = (functools.partial(components.service, name) for name in SERVICES[:4])


class Needs(NamedTuple):
    watched: tuple[Resource, ...]
    patched: tuple[Resource, ...]
    reported_on: tuple[Resource, ...]


def _taking_survey(check: Callable[..., Any]) -> Callable[..., Any]:
    """The first argument was called `survey`."""

    def old(survey: Any, *args: Any, **kwargs: Any) -> Any:
        return check(survey, *args, **kwargs)

    first, *rest = inspect.signature(check).parameters.values()
    vars(old)["__signature__"] = inspect.Signature([first.replace(name="survey"), *rest])
    return old


diagnose = _taking_survey(checks.diagnose)
permissions = _taking_survey(checks.CHECKS["permissions"])
rollouts = _taking_survey(checks.CHECKS["rollouts"])
in_use = _taking_survey(controllers.in_use)
missing_crds = _taking_survey(controllers.missing_crds)
old_controller = _taking_survey(controllers.old_controller)
old_leases = _taking_survey(controllers.old_leases)
old_one_runs = _taking_survey(controllers.old_one_runs)
old_pods = _taking_survey(controllers.old_pods)
our_pods = _taking_survey(controllers.our_pods)
we_write = _taking_survey(controllers.we_write)
checkpoints = _taking_survey(leftovers.checkpoints)
dead_webhooks = _taking_survey(leftovers.dead_webhooks)
finalizers = _taking_survey(leftovers.finalizers)
gates = _taking_survey(leftovers.gates)
