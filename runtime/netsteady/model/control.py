"""The ConfigMap through which people freeze a service and approve what its brake holds."""

from netsteady.model.objects import Model, Object


def control_name(service: str) -> str:
    return f"netsteady-{service}-control"


class ControlData(Model, frozen=True):
    frozen: str = ""  # who froze the service, and why
    approved: str = ""  # a time; each new value releases what the brake holds at that moment


class Control(Object, frozen=True):
    data: ControlData = ControlData()
