import msgspec
import pytest

from netsteady.model.durations import spell_duration
from netsteady.plan.drain import ANNOTATION, DrainingPod, delay_shutdown

OWN = {"exec": {"command": ["quit"]}}


def sleep(seconds):
    return {"sleep": {"seconds": seconds}}


def admit(hooks, flag=15, namespace=None, annotation=None, grace=30):
    """Each container's preStop, the grace period, and the warnings."""
    containers = [{"lifecycle": {"postStart": OWN} | ({"preStop": hook} if hook else {})} for hook in hooks]
    spec = {"containers": containers, "terminationGracePeriodSeconds": grace}
    pod = {"metadata": {"annotations": annotation and {ANNOTATION: annotation}}, "spec": spec}
    response = delay_shutdown(msgspec.convert(pod, DrainingPod), namespace, flag)
    for step in response.patch:
        *parents, last = (int(part) if part.isdigit() else part for part in step["path"].split("/")[1:])
        holder = pod
        for parent in parents:
            holder = holder[parent]
        holder[last] = step["value"]
    assert all(container["lifecycle"]["postStart"] == OWN for container in containers)
    after = [container["lifecycle"].get("preStop") for container in containers]
    return after, spec["terminationGracePeriodSeconds"], len(response.warnings)


CASES = {
    "a container with no hook sleeps": (([None, OWN],), {}, ([sleep(15), OWN], 45, 0)),
    "off unless asked for": (([None],), {"flag": 0}, ([None], 30, 0)),
    "a pod with hooks of its own is left alone": (([OWN],), {}, ([OWN], 30, 0)),
    "a second call lengthens the grace no further": (([sleep(15), None],), {}, ([sleep(15)] * 2, 30, 0)),
    "the namespace beats the flag": (([None],), {"namespace": "1m"}, ([sleep(60)], 90, 0)),
    "the pod beats both": (([None],), {"namespace": "1m", "annotation": "0"}, ([None], 30, 0)),
    "a fraction rounds up": (([None],), {"annotation": " 1.5s"}, ([sleep(2)], 32, 0)),
    "a typo warns and falls back": (([None],), {"annotation": "15"}, ([sleep(15)], 45, 1)),
    "so does a delay past the limit": (([None],), {"namespace": "2h"}, ([sleep(15)], 45, 1)),
    "the sleep fits in a grace of zero": (([None],), {"grace": 0}, ([sleep(15)], 15, 0)),
    "an unset grace is 30 s": (([None],), {"grace": None}, ([sleep(15)], 45, 0)),
}


@pytest.mark.parametrize(("args", "options", "expected"), CASES.values(), ids=list(CASES))
def test_drain_delay(args, options, expected):
    assert admit(*args, **options) == expected


@pytest.mark.parametrize(("seconds", "text"), [(0, "0s"), (90, "1m30s"), (3600, "1h"), (3659.6, "1h1m")])
def test_durations_are_spelt_as_flags_take_them(seconds, text):
    assert spell_duration(seconds) == text
