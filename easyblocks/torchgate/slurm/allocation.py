"""The job that we run in, if its nodes will do for the tests."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from typing import Callable, NamedTuple

from torchgate.config.settings import Settings
from torchgate.model.verdict import some
from torchgate.slurm.client import Client
from torchgate.util.errors import UsageError

FOR_SBATCH = ("slurm_account", "slurm_time", "slurm_options", "slurm_tasks")


class Allocation(NamedTuple):
    job: str
    nodes: list[str]
    gpus: int  # on each of them


def find(
    client: Client, settings: Settings, environ: Mapping[str, str], note: Callable[[str], None]
) -> Allocation | None:
    """One for building often has another partition, and no GPU."""
    if not (job := environ.get("SLURM_JOB_ID")):
        return None
    try:
        nodes = _nodes(client, settings, environ, job)
        allocation = _best(job, nodes, settings.slurm_gpus)
    except UsageError as reason:
        note(f"the tests run in new jobs, because job {job} is not suitable: {reason}")
        return None
    if others := [node for node in nodes if node not in allocation.nodes]:
        note(f"no tests run on {some(others)}, because job {job} has fewer GPUs there than on {allocation.nodes[0]}")
    if ignored := [name for name in FOR_SBATCH if getattr(settings, name) != getattr(Settings, name)]:
        note(f"the tests run inside job {job}, so these settings have no effect: {', '.join(ignored)}")
    return allocation


def _nodes(client: Client, settings: Settings, environ: Mapping[str, str], job: str) -> dict[str, Counter[str]]:
    """With their GPUs by type. We ask Slurm, since the variables outlive a job and tell only what it asked for."""
    if not environ.get("SLURM_JOB_NODELIST"):
        raise UsageError("this shell has no SLURM_JOB_NODELIST, so it does not belong to the job")
    if (clusters := client.env.get("SLURM_CLUSTERS")) and clusters != environ.get("SLURM_CLUSTER_NAME"):
        raise UsageError(f"jobs are set to go to the cluster {clusters}")
    shown = client.call("scontrol", "--details", "show", "job", job)
    # For the last task of an array to start, the others are shown too.
    shown = next((each for each in re.split(r"(?m)^(?=JobId=)", shown) if each.startswith(f"JobId={job} ")), "")
    fields = dict(re.findall(r"(?m)^ +(JobState|Partition)=(\S+)", shown))
    if (state := fields.get("JobState", "unknown")) != "RUNNING":
        raise UsageError(f"its state is {state}")
    if settings.slurm_partition and fields["Partition"] not in settings.slurm_partition.split(","):
        raise UsageError(f"it is in the partition {fields['Partition']}, and slurm_partition names another")
    nodes = {}
    for names, gres in re.findall(r"(?m)^ +Nodes=(\S+) .* GRES=(\S*)", shown):
        gpus = Counter({kind: int(count) for kind, count in re.findall(r"(?:^|,)gpu:(?:([^:(,]+):)?(\d+)\(", gres)})
        nodes.update(dict.fromkeys(client.call("scontrol", "show", "hostnames", names).split(), gpus))
    if not nodes:
        raise UsageError("scontrol shows none of its nodes")
    return nodes


def _best(job: str, nodes: Mapping[str, Counter[str]], wanted: str | None) -> Allocation:
    """All nodes must be alike, and a test that needs more GPUs than it finds skips itself."""
    kind, _, least = (wanted or "0").rpartition(":")
    counts = {node: sum(gpus.values()) for node, gpus in nodes.items()}
    suitable = {node: gpus[kind] if kind else counts[node] for node, gpus in nodes.items()}
    first = max(nodes, key=lambda node: (suitable[node], counts[node]))
    if not least.isdecimal() or suitable[first] < int(least):
        raise UsageError(f"it has {suitable[first]} matching GPUs on a node, but slurm_gpus is {wanted}")
    alike = [node for node in nodes if (suitable[node], counts[node]) == (suitable[first], counts[first])]
    return Allocation(job, alike, counts[first])
