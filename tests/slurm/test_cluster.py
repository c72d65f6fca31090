"""Cluster alone, against the real daemons."""

import contextlib
from types import SimpleNamespace

import pytest
from torchgate.config.settings import Settings
from torchgate.slurm.cluster import HOPELESS, STARTED, Cluster, State, Step, Task
from torchgate.util.errors import UsageError

from tests.support.harness import wait_for

TASK = Task("torchgate-test", 0)


@contextlib.contextmanager
def allocation(slurm, options):
    """Gives the variables by which we know that we are in it."""
    job = slurm.call("sbatch", "--parsable", "--output=/dev/null", "--wrap=sleep 300", *options.split()).strip()
    wait_for(lambda: slurm.jobs("--states=RUNNING"), step=0.2)
    try:
        yield slurm.environ(SLURM_JOB_ID=job, SLURM_JOB_NODELIST=slurm.jobs("--format=%N")[0])
    finally:
        slurm.call("scancel", "--me")
        wait_for(lambda: not slurm.jobs(), step=0.2)


def checked(environ, trial=False, **settings):
    cluster = Cluster(Settings(**settings), environ)
    cluster.check(trial)
    return cluster


def gpus_seen(cluster, folder):
    """By a task on each node."""
    tasks = [Task(TASK.job, number) for number in range(cluster.width)]
    logs = [folder / str(task.number) for task in tasks]
    cluster.start(TASK.job, f'echo "$SLURMD_NODENAME $CUDA_VISIBLE_DEVICES" > {folder}/$1', logs)
    wait_for(lambda: all(state.has_ended for state in cluster.states(tasks).values()))
    assert set(cluster.states(tasks).values()) == {State("COMPLETED")}
    cluster.cancel(tasks)
    return [log.read_text().strip() for log in logs]


@pytest.mark.parametrize(
    ("options", "seen"),
    [
        ("--nodes=2 --gpus=4", ["n1 0,1", "n2 0,1"]),
        ("--nodes=2 --ntasks=4 --gpus-per-task=1", ["n1 0,1", "n2 0,1"]),
        ("--nodes=2 --gpus=3", ["n1 0,1"]),
        ("--nodelist=n2 --gres=gpu:1", ["n2 0"]),
    ],
)
def test_a_step_gets_all_that_its_job_has_of_its_nodes_gpus(slurm, tmp_path, options, seen):
    with allocation(slurm, options) as environ:
        cluster = checked(environ, slurm_gpus="1")
        assert gpus_seen(cluster, tmp_path) == seen
    assert ["no tests run on n2" in note for note in cluster.notes] == [True] * ("--gpus=3" in options)


def test_an_allocation_that_will_not_do_is_passed_over_with_the_reason(slurm):
    def reason(environ, **settings):
        cluster = checked(environ, **settings)
        assert cluster.width == Settings.slurm_tasks
        return cluster.notes[0]

    with allocation(slurm, "--gres=gpu:1") as environ:
        assert "no SLURM_JOB_NODELIST" in reason({**environ, "SLURM_JOB_NODELIST": ""})
        assert "it has 1 matching GPUs on a node, but slurm_gpus is 2" in reason(environ, slurm_gpus="2")
        assert "it is in the partition all" in reason(environ, slurm_partition="second")
        assert "Invalid job id" in reason({**environ, "SLURM_JOB_ID": "99999"})
        assert checked(environ, slurm_time=60).notes[0].endswith("these settings have no effect: slurm_time")
    assert "its state is CANCELLED" in reason(environ)


def test_a_step_that_cannot_start_gives_sruns_reason(slurm, tmp_path):
    def state():
        return cluster.states([TASK])[TASK]

    with allocation(slurm, "--nodes=1") as environ:
        cluster, late = checked(environ), checked(environ)
        slurm.call("scontrol", "suspend", environ["SLURM_JOB_ID"])
        cluster.start(TASK.job, "true", [tmp_path / "log"])
        waiting = state()
        assert waiting.name == "PENDING" and "step" in waiting.reason  # in our words, or by now in srun's
        cluster.cancel([TASK])
        wait_for(lambda: state().has_ended)
    cluster = late
    cluster.start(TASK.job, "true", [tmp_path / "log"])
    wait_for(lambda: state().has_ended)
    assert state().name == "FAILED" and environ["SLURM_JOB_ID"] in state().reason


BINDING = "srun: cluster configuration lacks support for cpu binding"
RETRYING = "Job 7 step creation temporarily disabled, retrying (Requested nodes are busy)"
EXPIRED = "error: Slurm job 7 has expired"


@pytest.mark.parametrize(
    ("lines", "code", "state"),
    [
        ([BINDING], None, State("PENDING", "for srun to create its step")),
        ([f"srun: {RETRYING}", BINDING], None, State("PENDING", RETRYING)),
        ([BINDING, STARTED], None, State("RUNNING")),
        ([BINDING], 1, State("FAILED", "srun ended with 1")),
        ([BINDING, f"srun: {EXPIRED}", "srun: Force Terminated job 7"], 1, State("FAILED", EXPIRED)),
        ([STARTED, "sh: python: not found", "", BINDING], 127, State("FAILED", "sh: python: not found")),
    ],
)
def test_a_remark_of_sruns_is_never_a_steps_reason(tmp_path, lines, code, state):
    (log := tmp_path / "srun.log").write_text("\n".join(lines) + "\n")
    assert Step("n1", SimpleNamespace(poll=lambda: code), log).state() == state


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"slurm_tasks": 12}, "slurm_tasks is 12, which may be above Slurm's MaxArraySize"),
        ({"slurm_partition": "gpu"}, "invalid partition specified: gpu"),
        ({"slurm_gpus": "3"}, "node configuration is not available"),
        ({"slurm_time": 3 * 3600}, "never start the job: PartitionTimeLimit"),
    ],
)
def test_what_slurm_will_never_run_shows_before_the_build(slurm, settings, said):
    with pytest.raises(UsageError, match=said):
        checked(slurm.environ(), trial=True, **settings)
    assert not slurm.jobs()


def test_a_missing_program_is_named():
    with pytest.raises(UsageError, match="needs sbatch, which is not on the PATH"):
        checked({"PATH": "/nowhere"})


def test_on_drained_nodes_a_job_waits_with_its_reason_up_to_the_limit(slurm, tmp_path):
    slurm.call("scontrol", "update", "node=n1,n2", "state=drain", "reason=maintenance")
    try:
        cluster = checked(slurm.environ(), trial=True, slurm_wait=2, slurm_tasks=11)
        assert "a trial job was pending (" in cluster.notes[0] and not slurm.jobs()
        cluster.check(trial=False)
        cluster.start(TASK.job, "#!/bin/sh", [tmp_path])
        with pytest.raises(UsageError, match=r"2 s, the limit of slurm_wait: 1 pending \(.*(DRAINED|NotAvail)"):
            wait_for(lambda: not cluster.states([TASK]), step=0.3)
    finally:
        slurm.call("scancel", "--me")
        slurm.call("scontrol", "update", "node=n1,n2", "state=resume")


def test_only_limits_that_no_other_job_can_free_are_hopeless():
    never = "QOSMaxWallDurationPerJobLimit AssocMaxGRESPerJob QOSMaxCpuPerNode QOSMinGRES AssocMaxCpuMinutesPerJobLimit"
    later = "QOSMaxJobsPerUserLimit QOSMaxSubmitJobPerUserLimit AssocMaxJobsLimit AssocGrpGRES PartitionNodeLimit"
    assert list(filter(HOPELESS.fullmatch, f"{never} {later}".split())) == never.split()
