"""What takes Slurm's database. Only `make slurm` runs this."""

import os
import tempfile
from pathlib import Path

import pytest
from torchgate.slurm.cluster import State
from torchgate.util.errors import UsageError

from tests.slurm.test_cluster import TASK, allocation, checked
from tests.support.harness import wait_for
from tests.support.slurm import Slurm

pytestmark = pytest.mark.skipif("SLURM_ROOT" not in os.environ, reason="it is a part of `make slurm`")


@pytest.fixture(scope="module")
def slurm():
    with tempfile.TemporaryDirectory() as folder:
        cluster = Slurm(Path(folder), accounting=True)
        yield cluster
        cluster.close()


def with_limit(slurm, name, limit):
    slurm.call("sacctmgr", "--immediate", "add", "qos", name, limit)
    slurm.call("sacctmgr", "--immediate", "modify", "user", "root", "set", f"qos+={name}")
    wait_for(lambda: name in slurm.call("scontrol", "show", "assoc_mgr", "flags=qos"), step=0.2)
    return {"slurm_options": (f"--qos={name}",), "slurm_time": 1200}


@pytest.mark.parametrize(
    ("name", "limit", "said"),
    [
        ("brief", "MaxWall=10", "never start the job: QOSMaxWallDurationPerJobLimit"),
        ("small", "MaxTRESPerJob=cpu=1", "never start the job: QOSMaxCpuPerJobLimit"),
        ("few", "MaxSubmitJobsPerUser=2", "QOSMaxSubmitJobPerUserLimit.* slurm_tasks is 4"),
    ],
)
def test_the_limit_of_a_qos_shows_before_the_build(slurm, name, limit, said):
    with pytest.raises(UsageError, match=said):
        checked(slurm.environ(), trial=True, jobs=2, **with_limit(slurm, name, limit))
    assert not slurm.jobs()


def test_so_does_the_limit_of_an_association(slurm):
    slurm.call("sacctmgr", "--immediate", "modify", "user", "root", "set", "MaxWall=30")
    try:
        with pytest.raises(UsageError, match="AssocMaxWallDurationPerJobLimit"):
            wait_for(lambda: not checked(slurm.environ(), trial=True, slurm_time=3600), 10)
    finally:
        slurm.call("sacctmgr", "--immediate", "modify", "user", "root", "set", "MaxWall=-1")


def test_a_limit_that_another_job_fills_is_waited_for(slurm):
    settings = with_limit(slurm, "single", "MaxJobsPerUser=1")
    with allocation(slurm, "--qos=single --time=5"):
        assert "pending (QOSMaxJobsPerUserLimit)" in checked(slurm.environ(), trial=True, **settings).notes[0]


def test_jobs_for_another_cluster_are_followed_and_cancelled_there(slurm, tmp_path):
    slurm.add_cluster("other")
    with allocation(slurm, "--nodes=1") as environ:
        cluster = checked({**environ, "SBATCH_CLUSTERS": "other"}, slurm_options=("--hold",))
        assert "set to go to the cluster other" in cluster.notes[0]
    cluster.start(TASK.job, "#!/bin/sh", [tmp_path])
    assert cluster.states([TASK]) == {TASK: State("PENDING", "JobHeldUser")}
    assert (slurm.jobs(), slurm.jobs("--clusters=other")) == ([], [TASK.job])
    cluster.cancel([TASK])
    assert cluster.states([TASK])[TASK].has_ended and not slurm.jobs("--clusters=other")
