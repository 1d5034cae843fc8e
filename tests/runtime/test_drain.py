import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netsteady.model.durations import spell_duration
from netsteady.model.pods import NewPod
from netsteady.plan.drain import chosen_delay, delay_shutdown, elb_delay

OWN = {"exec": {"command": ["quit"]}}


def sleep(seconds):
    return {"sleep": {"seconds": seconds}}


def shell(command):
    return {"exec": {"command": ["sh", "-c", command]}}


def admit(hooks, flag=15, namespace=None, annotation=None, grace=30):
    """Each container's preStop, the grace period, and the warnings."""
    containers = [{"lifecycle": {"postStart": OWN} | ({"preStop": hook} if hook else {})} for hook in hooks]
    spec = {"containers": containers, "terminationGracePeriodSeconds": grace}
    pod, (seconds, typos) = {"spec": spec}, chosen_delay(flag, namespace, annotation)
    response = delay_shutdown(msgspec.convert(pod, NewPod), seconds)
    for step in response.patch:
        *parents, last = (int(part) if part.isdigit() else part for part in step["path"].split("/")[1:])
        holder = pod
        for parent in parents:
            holder = holder[parent]
        holder[last] = step["value"]
    assert all(container["lifecycle"]["postStart"] == OWN for container in containers)
    after = [container["lifecycle"].get("preStop") for container in containers]
    return after, spec["terminationGracePeriodSeconds"], len([*typos, *response.warnings])


CASES = {
    "a container with no hook sleeps": (([None, OWN],), {}, ([sleep(15), OWN], 45, 1)),
    "zero is off": (([None, OWN, sleep(2)],), {"flag": 0}, ([None, OWN, sleep(2)], 30, 0)),
    "a hook that is no sleep gets a warning": (([OWN],), {}, ([OWN], 30, 1)),
    "so does a short sleep in a shell": (([shell("sleep 5")],), {}, ([shell("sleep 5")], 30, 1)),
    "or one that the grace cuts short": (([shell("sleep 1m")],), {"grace": 9}, ([shell("sleep 1m")], 9, 1)),
    "but not a long one": (([shell("sleep 20; quit")],), {}, ([shell("sleep 20; quit")], 30, 0)),
    "a short sleep is lengthened, and keeps its time after": (([sleep(2)],), {}, ([sleep(15)], 43, 0)),
    "a long sleep is never cut": (([sleep(20), None],), {}, ([sleep(20), sleep(15)], 30, 0)),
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


HOOKS = st.lists(st.none() | st.just(OWN) | st.builds(sleep, st.integers(1, 30)), min_size=1, max_size=3)


@given(HOOKS, st.lists(st.sampled_from([15, 30, 60, 150]), min_size=1, max_size=4), st.integers(30, 200))
def test_any_series_of_calls_leaves_what_the_longest_delay_alone_would(hooks, delays, grace):
    expected = admit(hooks, max(delays), grace=grace)[:2]
    for delay in delays:
        hooks, grace, _ = admit(hooks, delay, grace=grace)
    assert (hooks, grace) == expected


def test_a_groups_protocol_tells_an_nlb_from_an_alb():
    protocols = {"": 30, "HTTP": 30, "HTTPS": 30, "TCP": 150, "TLS": 150, "UDP": 150, "TCP_QUIC": 150}
    assert {protocol: elb_delay(protocol) for protocol in protocols} == protocols


@pytest.mark.parametrize(("seconds", "text"), [(0, "0s"), (90, "1m30s"), (3600, "1h"), (3659.6, "1h1m")])
def test_durations_are_spelt_as_flags_take_them(seconds, text):
    assert spell_duration(seconds) == text
