"""A real Slurm with two nodes, on the loopback of a network namespace of its own."""

import os
import shutil
import subprocess

import pytest

from tests.support.harness import wait_for

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
SlurmdTimeout=10
MessageTimeout=4
KillWait=5
NodeName=n1 NodeAddr=127.0.0.1 Port=7001 CPUs=2
NodeName=n2 NodeAddr=127.0.0.1 Port=7002 CPUs=2
PartitionName=all Nodes=n1,n2 Default=YES MaxTime=120
PartitionName=second Nodes=n2
"""


class Slurm:
    def __init__(self, folder):
        if os.geteuid() or not all(map(shutil.which, ("slurmctld", "slurmd", "munged", "ip"))):
            pytest.skip("Slurm's daemons need root, and the packages that `make test` installs")
        self.folder, self.daemons = folder, {}
        self.local = folder / "local"  # the nodes see an empty folder here
        for name in ("local", "state"):
            (folder / name).mkdir()
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, host=os.uname().nodename.split(".")[0]))
        (folder / "key").write_bytes(os.urandom(64))
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}
        # Without a second address, Slurm's resolver takes the machine to have no IPv4.
        network = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo up && exec cat"
        holder = subprocess.Popen(["unshare", "--net", "sh", "-c", network], stdin=-1, stdout=-1)
        if not holder.stdout.readline():
            pytest.skip("there is no network namespace to be had")
        self.daemons["network"], self.inside = holder, ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        files = [f"--{option}={folder}/{name}" for option, name in [("socket", "munge.socket"), ("key-file", "key")]]
        self._start("munge", "munged", "-F", "-f", *files, f"--pid-file={folder}/pid", f"--seed-file={folder}/seed")
        wait_for((folder / "munge.socket").exists)
        self.revive()

    def _start(self, name, *command):
        if name not in self.daemons:
            with (self.folder / f"{name}.log").open("a") as log:
                env = {"PATH": os.environ["PATH"], **self.env}
                self.daemons[name] = subprocess.Popen([*self.inside, *command], env=env, stdout=log, stderr=log)

    def revive(self):
        self._start("controller", "slurmctld", "-D", "-i")
        for node in ("n1", "n2"):
            hidden = f'mount -t tmpfs none "$0" && exec slurmd -D -N {node}'
            self._start(node, "unshare", "--mount", "sh", "-c", hidden, self.local)
        wait_for(
            lambda: {*self.call("sinfo", "-hN", "-o%t").split()} in ({"idle"}, {"alloc"}, {"idle", "alloc"}), step=0.5
        )

    def stop(self, name, number=15):
        daemon = self.daemons.pop(name)
        daemon.send_signal(number)
        daemon.communicate()

    def close(self):
        self.call("scancel", "--me", "--signal=KILL", "--full")
        for name in reversed(list(self.daemons)):
            self.stop(name)

    def call(self, *command):
        env = {**os.environ, **self.env}
        return subprocess.run([*self.inside, *map(str, command)], env=env, capture_output=True, text=True).stdout

    def jobs(self, *options):
        return self.call("squeue", "--noheader", "--array", "--format=%j", *options).split()

    def attach(self, tree):
        tree.env.update(self.env, TORCHGATE_BACKEND="slurm")
        tree.prefix = self.inside
        return tree
