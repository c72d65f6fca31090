"""When shortcuts are taken, and that a forked rank cannot be told from a spawned one. On additions to the stand-in."""

import shutil
import textwrap

import pytest

from tests.support.harness import STANDIN

LOOKUP = """
import inspect
def extract_test_fn():
    return inspect.stack()[1].{field}
ORIGINAL = extract_test_fn
"""
DISTRIBUTED = """
import multiprocessing, unittest
class MultiProcessTestCase(unittest.TestCase):
    world_size = 2
    def _start_processes(self, proc):
        pipes = [multiprocessing.Pipe() for _ in range(self.world_size)]
        self.pipes = [ours for ours, _ in pipes]
        self.processes = [proc(target=self.target, args=(theirs,)) for _, theirs in pipes]
        for process in self.processes:
            process.start()
    def ranks(self, target):
        self.target = target
        self._start_processes(multiprocessing.get_context("spawn").Process)
        for process in self.processes:
            process.join()
        self.codes = [process.exitcode for process in self.processes]
        return [pipe.recv() for pipe in self.pipes if pipe.poll()]
"""
RANKS = """
from torch.testing._internal.common_distributed import MultiProcessTestCase as TestCase
def forked(pipe):
    pipe.send(torch.IMPORTED_BY != os.getpid())
"""
HELPERS = "from torch.testing._internal import common_utils as helpers"
IS_TAKEN = "helpers.extract_test_fn is not helpers.ORIGINAL"


@pytest.fixture
def extend(tree):
    site = shutil.copytree(STANDIN / "site", tree.folder / "site")
    tree.env["PYTHONPATH"] = str(site)

    def extend(module, text):
        with (site / "torch/testing/_internal" / f"{module}.py").open("a") as file:
            file.write(textwrap.dedent(text))

    extend("common_distributed", DISTRIBUTED)
    return extend


def log(run):
    return (run.out / run.suite()["log"]).read_text()


def test_shortcuts_are_named_in_the_log_and_a_last_retry_has_none(tree, extend):
    extend("common_utils", LOOKUP.format(field="frame"))
    own_frame = "assert helpers.extract_test_fn() is sys._getframe()"
    tree.add(HELPERS, test_1=own_frame, test_2=f"count(str({IS_TAKEN})); assert not ({IS_TAKEN})")
    run = tree.run()
    assert run.outcomes() == {"T.test_1": "passed", "T.test_2": "flaky"}
    assert tree.calls() == ["False", "True", "True"]
    assert log(run).count("[torchgate: shortcuts: test lookup, forked ranks]") == 1


@pytest.mark.parametrize("switch", [["--no-shortcuts"], ["--retries", 0]])
def test_the_switch_turns_them_off(tree, extend, switch):
    extend("common_utils", LOOKUP.format(field="frame"))
    tree.add(HELPERS + RANKS, test_1=f"assert self.ranks(forked) == [{IS_TAKEN}] * 2 == [False] * 2")
    run = tree.run(*switch)
    assert run.tally() == {"passed": 1} and "torchgate: shortcuts" not in log(run)


def test_helpers_that_want_more_than_the_frames_are_left_alone(tree, extend):
    extend("common_utils", LOOKUP.format(field="lineno"))
    tree.add(HELPERS, test_1=f"assert not ({IS_TAKEN})")
    assert tree.run().tally() == {"passed": 1}


def test_a_limit_on_memory_that_has_moved_is_set_by_new_interpreters(tree, extend):
    helpers = tree.folder / "site/torch/testing/_internal/common_utils.py"
    moved = 'IS_SHARED = "NUM_PARALLEL_PROCS" in os.environ\nif TEST_CUDA and IS_SHARED:'
    helpers.write_text(helpers.read_text().replace('if TEST_CUDA and "NUM_PARALLEL_PROCS" in os.environ:', moved))
    tree.add(test_1="assert torch.cuda.fraction == 1 / 3")
    run = tree.run(STANDIN_GPU="cuda")
    assert run.tally() == {"passed": 1}
    assert any("limit a shared GPU's memory" in note for note in run.notes)


def test_the_ranks_of_all_tests_share_one_import(tree, extend):
    tree.add(RANKS, **{f"test_{n}": "assert self.ranks(forked) == [True, True]" for n in range(3)})
    assert tree.run("--jobs", 1).tally() == {"passed": 3}
    assert tree.imports() == 3  # with the probe and the fork server


def test_a_forked_rank_has_the_surroundings_of_a_spawned_one(tree, extend):
    body = """
    import multiprocessing
    def look(pipe):
        print("from a rank")
        seen = torch.SETTING_AT_IMPORT, torch.ARGV_AT_IMPORT, sys.argv, sys.path, os.getcwd(), tempfile.gettempdir()
        pipe.send((*seen, dict(os.environ), __name__, sys.flags.bytes_warning, os.fstat(1).st_ino))
    def compare(test):
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.get_context("spawn").Process(target=look, args=(theirs,)).start()
        test.assertEqual(test.ranks(look), [ours.recv()] * 2)
        assert test.ranks(forked) == [True, True]
    """
    tree.add(
        RANKS + textwrap.dedent(body),
        test_1="compare(self)",
        test_2="os.environ['MASTER_PORT'] = '1'; compare(self)",
        test_3="os.environ['SETTING'] = 'a'; compare(self)",
        test_4="os.putenv('SETTING', 'b'); compare(self)",
        test_5="os.chdir(STATE); compare(self)",
        test_6="sys.argv.append('more'); compare(self)",
        test_7="sys.path.append('more'); compare(self)",
    )
    run = tree.run("--jobs", 1)
    assert run.tally() == {"passed": 7} and log(run).count("from a rank") == 21


def test_ranks_are_spawned_under_limits_that_their_test_has_set(tree, extend):
    changes = {"test_1": "resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))", "test_2": "os.umask(0o007)"}
    for name, change in changes.items():
        body = f"assert self.ranks(forked) == [True, True]; {change}; assert self.ranks(forked) == [False, False]"
        tree.add(RANKS + "import resource", name, test_1=body)
    run = tree.run()
    assert run.tally("test_1") == run.tally("test_2") == {"passed": 1}


def test_however_a_forked_rank_ends_its_test_sees_it(tree, extend):
    body = """
    def exits(pipe): forked(pipe), sys.exit(7)
    def raises(pipe): forked(pipe), 1 / 0
    def crashes_at_exit(pipe): forked(pipe), atexit.register(os.abort)
    """
    codes = {"exits": 7, "raises": 1, "crashes_at_exit": -6}
    tests = {
        f"test_{name}": f"assert all(self.ranks({name})); assert self.codes == [{codes[name]}] * 2" for name in codes
    }
    tree.add(RANKS + textwrap.dedent(body), **tests)
    assert tree.run().tally() == {"passed": 3}


def test_forked_ranks_and_their_children_end_with_their_worker(tree, extend):
    body = """
    import psutil
    def hangs(pipe):
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        (STATE / f"{os.getpid()}.pid").touch(), (STATE / f"{child.pid}.pid").touch()
        time.sleep(600)
    def pids():
        return [int(path.stem) for path in STATE.glob("*.pid")]
    """
    crash = """
    if first_time("crash"):
        threading.Thread(target=self.ranks, args=(hangs,)).start()
        while len(pids()) < 4:
            time.sleep(0.05)
        os.abort()
    """
    gone = "while any(map(psutil.pid_exists, pids())):\n    time.sleep(0.05)"
    tree.add(RANKS + textwrap.dedent(body), test_1=crash, test_2=gone)
    assert tree.run("--jobs", 1, "--test-timeout", 60).outcomes() == {"T.test_1": "flaky", "T.test_2": "passed"}
    assert not tree.survivors()


@pytest.mark.parametrize(
    "code, reason",
    [
        ("import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()", "leave threads"),
        ("import tempfile; FOLDER = tempfile.mkdtemp()", "leave files"),
        ("FILE = open(__file__)", "leave files"),
        ("torch.cuda.in_use = True", "open a GPU"),
    ],
)
def test_ranks_are_spawned_if_the_imports_cannot_be_shared(tree, extend, code, reason):
    extend("common_utils", f"\n{code}\n")
    tree.add(RANKS, test_1="assert self.ranks(forked) == [False, False]")
    run = tree.run()
    assert run.tally() == {"passed": 1} and f"ranks are new interpreters, since the imports {reason}" in log(run)


def test_forked_ranks_see_the_gpus_and_get_their_share_of_memory(tree, extend):
    body = "def look(pipe): pipe.send((torch.IMPORTED_BY != os.getpid(), helpers.TEST_CUDA, torch.cuda.fraction))"
    tree.add(f"{HELPERS}{RANKS}{body}", test_1="self.assertEqual(self.ranks(look), [(True, True, 1 / 3)] * 2)")
    assert tree.run(STANDIN_GPU="cuda").tally() == {"passed": 1}
