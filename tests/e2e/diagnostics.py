"""What to look at when a scenario has failed."""

import time

from tests.e2e.release import NAMESPACE

LINES = 15


def describe(stage, run, since):
    """A summary to print. The whole of netsteady's logs go to a file."""
    names = [space.name for space in run.spaces]
    log = stage.home / f"{run.name}.log"
    commands = [
        "kubectl get nodes",
        *(f"kubectl get pods -n {name} -o wide" for name in (NAMESPACE, *names)),
        *(f"kubectl get events -n {name} --field-selector type=Warning | tail -n {LINES}" for name in names),
        "netsteady status",
        f"kubectl logs -n {NAMESPACE} -l app.kubernetes.io/name=netsteady --prefix --ignore-errors --tail=-1"
        f" --since={time.monotonic() - since:.0f}s"
        f" | tee {log} | grep -iE '\"(warning|error)\"' | tail -n {LINES}",
    ]
    sections = [
        f"$ {command}\n{stage.shell(f'({command}) 2>&1', codes=range(256)).stdout}" for command in commands
    ]
    offset = time.time() - time.monotonic()
    writes = [
        f"{time.strftime('%T', time.gmtime(call.time + offset))} {call.operation} {call.error} {call.params}"[
            :300
        ]
        for call in stage.aws.calls
        if call.mutates and call.time >= since
    ]
    (stage.home / f"{run.name}.aws.log").write_text("\n".join(writes))
    return "\n".join([*sections, "The last writes to AWS:", *writes[-LINES:]])
