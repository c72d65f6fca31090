"""A real Slurm on the loopback of a network namespace of its own. Its two nodes have two mock GPUs each.

It is the installed one, or the one that scripts/slurm.sh has unpacked in $SLURM_ROOT.
"""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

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
MaxArraySize=11
GresTypes=gpu
NodeName=n1 NodeAddr=127.0.0.1 Port=7001 CPUs=2 Gres=gpu:2
NodeName=n2 NodeAddr=127.0.0.1 Port=7002 CPUs=2 Gres=gpu:2
PartitionName=all Nodes=n1,n2 Default=YES MaxTime=120
PartitionName=first Nodes=n1
PartitionName=second Nodes=n2
"""
ACCOUNTING = """
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={folder}/munge.socket
AccountingStorageEnforce=limits,qos
"""
DATABASE = """
AuthInfo=socket={folder}/munge.socket
DbdHost=localhost
PidFile={folder}/accounting.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
"""
ROOT = os.environ.get("SLURM_ROOT")


class Slurm:
    def __init__(self, folder, accounting=False):
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}
        needed = ["slurmctld", "slurmd", "munged", "ip", *["slurmdbd", "mariadbd"] * accounting]
        if os.geteuid() or not all(map(shutil.which, needed)):
            pytest.skip(f"Slurm's daemons need root and {', '.join(needed)}; see scripts/slurm.sh")
        self.folder, self.daemons = folder, {}
        self.local = folder / "local"  # the nodes see an empty folder here
        self._configure(CONFIGURATION + ACCOUNTING * accounting)
        # Without a second address, Slurm's resolver takes the machine to have no IPv4.
        network = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo up && exec cat"
        holder = subprocess.Popen(["unshare", "--net", "sh", "-c", network], stdin=-1, stdout=-1)
        if not holder.stdout.readline():
            pytest.skip("there is no network namespace to be had")
        self.daemons["network"] = holder
        self.inside = [shutil.which("nsenter"), f"--net=/proc/{holder.pid}/ns/net"]
        if ROOT:
            self.inside += ["/bin/sh", "-c", 'PATH=$0/programs:$PATH exec "$@"', ROOT]
        files = [f"--{option}={folder}/{name}" for option, name in [("socket", "munge.socket"), ("key-file", "key")]]
        self._start("munge", "munged", "-F", "-f", *files, f"--pid-file={folder}/pid", f"--seed-file={folder}/seed")
        wait_for((folder / "munge.socket").exists)
        if accounting:
            self._start_accounting()
        self.revive()

    def _configure(self, configuration):
        folder = self.folder
        for name in ("local", "state", "database"):
            (folder / name).mkdir()
        plugins = f"PluginDir={next(Path(ROOT).glob('usr/lib/*/slurm-wlm'))}" if ROOT else ""
        for name, text in [("slurm.conf", configuration), ("slurmdbd.conf", DATABASE)]:
            (folder / name).write_text(text.format(folder=folder, host=os.uname().nodename.split(".")[0]) + plugins)
        (folder / "slurmdbd.conf").chmod(0o600)
        (folder / "cgroup.conf").write_text("CgroupPlugin=disabled" if ROOT else "")
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]")
        for name, device in [("gpu0", "/dev/null"), ("gpu1", "/dev/zero")]:
            (folder / name).symlink_to(device)
        (folder / "key").write_bytes(os.urandom(64))

    def _start_accounting(self):
        files = [f"--datadir={self.folder}/database", f"--socket={self.folder}/database.socket"]
        options = ["--no-defaults", "--user=root", "--skip-grant-tables", *files]
        subprocess.run(["mariadb-install-db", *options], capture_output=True, check=True)
        self._start("database", "mariadbd", *options)
        wait_for((self.folder / "database.socket").exists)
        self._start("accounting", "slurmdbd", "-D")
        wait_for(lambda: "normal" in self.call("sacctmgr", "show", "qos"), step=0.5)

    def _start(self, name, *command):
        if name not in self.daemons:
            with (self.folder / f"{name}.log").open("a") as log:
                env = {"PATH": os.environ["PATH"], **self.env}
                self.daemons[name] = subprocess.Popen([*self.inside, *command], env=env, stdout=log, stderr=log)

    def revive(self):
        self._start("controller", "slurmctld", "-D", "-i")
        for node in ("n1", "n2"):
            hidden = f'mount -t tmpfs none "$0" && exec slurmd -D -N {node}'
            hidden += f" -d {ROOT}/programs/slurmstepd" if ROOT else ""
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

    def _run(self, *command):
        env = {**os.environ, **self.env}
        return subprocess.run([*self.inside, *map(str, command)], env=env, capture_output=True, text=True)

    def call(self, *command):
        return self._run(*command).stdout

    def jobs(self, *options):
        """Asks again if the controller is too slow to answer, since that would look like an empty queue."""
        for _ in range(5):
            done = self._run("squeue", "--noheader", "--array", "--format=%j", *options)
            if not done.returncode:
                return done.stdout.split()
        pytest.fail(done.stderr)

    def environ(self, **more):
        """For a Cluster in this process, which is outside the network namespace."""
        (programs := self.folder / "programs").mkdir(exist_ok=True)
        for name in ("sbatch", "squeue", "scancel", "scontrol", "srun"):
            program = f"{ROOT}/programs/{name}" if ROOT else shutil.which(name)
            (programs / name).write_text(f'#!/bin/sh\nexec {shlex.join([*self.inside, program])} "$@"\n')
            (programs / name).chmod(0o755)
        return {"PATH": f"{programs}:{os.environ['PATH']}", **self.env, **more}

    def add_cluster(self, name):
        """A second one in the same database. Its nodes are down."""
        (folder := self.folder / name).mkdir()
        text = (self.folder / "slurm.conf").read_text().replace("=test", f"={name}").replace("Port=70", "Port=71")
        text = text.replace("/state", f"/{name}").replace("/controller", f"/{name}")
        (folder / "slurm.conf").write_text(f"{text}\nSlurmctldPort=7100\n")
        self.call("sacctmgr", "--immediate", "add", "cluster", name)
        self._start(name, "slurmctld", "-D", "-i", "-f", folder / "slurm.conf")
        wait_for(lambda: "second" in self.call("sinfo", f"--clusters={name}"), step=0.5)

    def attach(self, tree):
        tree.env.update(self.env, TORCHGATE_BACKEND="slurm")
        tree.prefix = self.inside
        return tree
