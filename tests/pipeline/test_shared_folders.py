"""Locks and leftovers, on file systems as a preloaded library plays them."""

import errno
import json
import os
import subprocess
import time

import psutil
import pytest
from torchgate.store import lock, pulse
from torchgate.store.journal import Journal
from torchgate.store.pulse import Pulse
from torchgate.util.errors import UsageError

from tests.support.harness import wait_for

WAITS = "count('started')\nwhile not (Path(os.environ['STATE']) / 'go').exists(): time.sleep(0.1)"
NFS = """
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <string.h>
#include <unistd.h>
int unlinkat(int at, const char *path, int flags) {
    struct stat file, open;
    if (strstr(path, "journal") && !fstatat(at, path, &file, 0))
        for (int fd = 0; fd < 256; fd++)
            if (!fstat(fd, &open) && open.st_ino == file.st_ino) return errno = EBUSY, -1;
    return syscall(SYS_unlinkat, at, path, flags);
}
int unlink(const char *path) { return unlinkat(AT_FDCWD, path, 0); }
"""


def preload(tree, code):
    path = tree.folder / "preloaded.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=code, text=True, check=True)
    tree.env["LD_PRELOAD"] = str(path)


@pytest.mark.parametrize("number", [0, 524, errno.EOPNOTSUPP, errno.EACCES], ids=["local", "DVS", "none", "denied"])
def test_one_run_gets_the_folder_whatever_flock_does(tree, number):
    preload(tree, f"#include <errno.h>\nint flock(int fd, int how) {{ errno = {number}; return -!!errno; }}")
    tree.add(test_1=WAITS)
    first = tree.start()
    wait_for((tree.state / "calls").exists)
    second = tree.resume()
    assert second.code == 2 and "in use by another run" in second.stderr
    first.kill()
    first.communicate()
    (tree.state / "go").touch()
    assert tree.resume().code == 0 and not list(tree.out.glob(lock.CLAIMS))


def claim_from_another_node(folder, age):
    other = Pulse(time=time.time() - age, node="n2", pid=1, birth="1", space="elsewhere")
    (folder / ".draft").write_text(json.dumps({"format": 1, **vars(other)}))
    (folder / ".draft").replace(folder / ".claim-other")


def test_a_run_on_another_node_keeps_the_folder_while_it_renews_its_claim(tmp_path, monkeypatch):
    claim_from_another_node(tmp_path, 1)
    monkeypatch.setattr(lock.time, "sleep", lambda _: claim_from_another_node(tmp_path, 0))
    with pytest.raises(UsageError, match="in use by another run"):
        Journal(tmp_path)
    assert [path.name for path in tmp_path.glob(lock.CLAIMS)] == [".claim-other"]


def test_a_run_that_has_died_on_another_node_is_waited_out(tmp_path):
    claim_from_another_node(tmp_path, pulse.LONGEST_SILENCE - 1)
    with Journal(tmp_path) as journal:
        journal.note("ours")
    assert not list(tmp_path.glob(lock.CLAIMS))


def test_a_run_that_was_taken_for_dead_writes_no_more(tmp_path, monkeypatch):
    with Journal(tmp_path) as journal:
        next(tmp_path.glob(lock.CLAIMS)).unlink()
        monkeypatch.setattr(lock, "RENEWAL", 0)
        with pytest.raises(OSError, match="Another run now uses the folder"):
            journal.note("too late")
    assert (tmp_path / "journal.jsonl").read_text() == ""


def test_a_stale_file_handle_is_no_dead_runner(tmp_path, monkeypatch):
    def stale(_):
        raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))

    monkeypatch.setattr(pulse.Path, "read_bytes", stale)
    assert pulse.read(tmp_path).is_alive


def test_a_file_that_nfs_cannot_remove_hides_no_error(tree):
    preload(tree, NFS)
    tree.write("run_test.py", "import the_real_cause")
    run = tree.run()
    assert run.code == 2 and "the_real_cause" in run.stderr and not run.out.exists()


def test_the_temporary_folder_of_a_killed_run_is_removed(tree):
    (temporary := tree.folder / "tmp").mkdir()
    tree.env["TMPDIR"] = str(temporary)
    tree.add(test_1=WAITS)
    for is_whole_job in (False, True):
        runner = tree.start()
        wait_for(tree.calls)
        for child in psutil.Process(runner.pid).children() if is_whole_job else ():
            if child.name() == "sh":
                child.kill()
        runner.kill()
        runner.communicate()
        if is_whole_job:
            assert list(temporary.iterdir())
            (tree.state / "go").touch()
            assert tree.run().code == 0
        wait_for(lambda: not list(temporary.iterdir()))


def test_a_run_works_where_prctl_is_refused(tree):
    preload(tree, "int prctl() { return -1; }")
    tree.add(test_1="subprocess.Popen(['sleep', '999'])")
    assert tree.run().code == 0
    wait_for(lambda: not tree.survivors())
