"""The ConfigMap through which people freeze a service and approve what it holds."""

from netsteady.model.objects import Model, Object


def control_name(service: str) -> str:
    return f"netsteady-{service}-control"


class ControlData(Model, frozen=True):
    frozen: str = ""  # who froze the service, and why
    # The same text, if that freeze still deregisters departed pods. Format 2's freezes, without it, do not.
    deregisters_while: str = ""
    approved: str = ""  # a time; each new value releases what is held at that moment
    approved_object: str = ""  # that time, a space and a key, if the approval is for one object alone


class Control(Object, frozen=True):
    data: ControlData = ControlData()
