"""Suites with a fault in the middle of five passing tests, and the right result of each."""

import textwrap
from typing import NamedTuple

from tests.support.harness import Tree


class Fault(NamedTuple):
    code: str
    outcomes: dict  # of all but the five
    says: str = ""  # in a message or in the suite's reason
    status: str = "ran"


def tests(**bodies):
    methods = (f"    def {name}(self):\n{textwrap.indent(body, ' ' * 8)}\n" for name, body in bodies.items())
    return "class Faulty(TestCase):\n" + "".join(methods)


def one(body, outcome, says=""):
    return Fault(tests(test_x=body), {"Faulty.test_x": outcome}, says)


def two(first, second, *outcomes):
    return Fault(tests(test_x=first, test_y=second), dict(zip(["Faulty.test_x", "Faulty.test_y"], outcomes)))


def fixture(name, body, outcomes):
    code = (
        tests(test_x="pass", test_y="pass", test_z="pass") + f"    @classmethod\n    def {name}(cls):\n        {body}\n"
    )
    return Fault(code, dict(zip(["Faulty.test_x", "Faulty.test_y", "Faulty.test_z"], outcomes)))


SEGFAULT = "ctypes.string_at(0)"
FAULTS = {
    "assertion_and_exception": two("self.assertEqual(1, 2)", "raise ValueError('x')", "failed", "error"),
    "subtests": one("for n in range(3):\n    with self.subTest(n=n):\n        self.assertEqual(n, 0)", "failed"),
    "skipped_subtest": one("with self.subTest(1):\n    self.skipTest('no')\nself.fail()", "failed"),
    "first_time_only": one("assert not first_time('x'), 'just once'", "flaky", "just once"),
    "fails_then_skips": one("assert not first_time('x')\nself.skipTest('no')", "failed"),
    "segfault": one(SEGFAULT, "crashed", "in test_x"),
    "sigkill": one("os.kill(os.getpid(), signal.SIGKILL)", "crashed", "signal 9"),
    "kills_its_group": one("os.killpg(0, signal.SIGTERM)\ntime.sleep(9)", "crashed", "signal 15"),
    "kills_its_parent": one("os.kill(os.getppid(), signal.SIGKILL)\ntime.sleep(9)", "crashed"),
    "keyboard_interrupt": one("raise KeyboardInterrupt", "crashed"),
    "system_exit": one("sys.exit(0)", "error"),
    "closes_descriptors": one("os.closerange(3, 1000)", "crashed"),
    "failure_then_segfault": two("self.fail()", SEGFAULT, "failed", "crashed"),
    "exit_zero_then_failure": two("os._exit(0)", "self.fail()", "crashed", "failed"),
    "sleeps": one("time.sleep(9999)", "timeout", "in test_x"),
    "spins": one("signal.signal(signal.SIGTERM, signal.SIG_IGN)\nsum(range(10**15))", "timeout", "in test_x"),
    "stops_itself": one("os.kill(os.getpid(), signal.SIGSTOP)\ntime.sleep(9999)", "timeout"),
    "import_error": Fault("import no_such_module", {}, "No module named 'no_such_module'", "broken"),
    "import_crash": Fault(SEGFAULT, {}, "signal 11", "broken"),
    "import_exits_zero": Fault("os._exit(0)", {}, "exit code 0", "broken"),
    "import_hangs": Fault("time.sleep(9999)", {}, "not listed within", "broken"),
    "declines": Fault("print('needs a GPU')\nsys.exit(0)", {}, "needs a GPU", "declined"),
    "declines_by_skip": Fault("raise unittest.SkipTest('needs triton')", {}, "needs triton", "declined"),
    "setupclass_raises": fixture("setUpClass", "raise OSError", ["error"] * 3),
    "setupclass_skips": fixture("setUpClass", "raise unittest.SkipTest('no')", ["skipped"] * 3),
    "setupclass_crashes": fixture("setUpClass", SEGFAULT, ["crashed"] * 3),
    "teardownclass_raises": fixture("tearDownClass", "raise OSError", ["passed", "passed", "error"]),
    "fails_in_two_phases": Fault(
        tests(test_x="self.fail()", tearDown="raise OSError"), {"Faulty.test_x": "failed"}, "AssertionError"
    ),
    "abort_at_exit": Fault("atexit.register(os.abort)", {"<exit>": "crashed"}, "signal 6"),
    "exit_code_at_exit": Fault("atexit.register(os._exit, 3)", {"<exit>": "crashed"}, "exit code 3"),
    "hang_at_exit": Fault("atexit.register(time.sleep, 9999)", {"<exit>": "timeout"}),
    "spoils_the_process": Fault(
        tests(test_x="TestCase.setUp = Later.setUp = lambda self: 1 / 0\nself.fail()"), {"Faulty.test_x": "failed"}
    ),
    "prints_a_summary": one("print('FAILED (failures=9)\\nfoo failed!')\nself.fail()", "failed"),
    "prints_binary": one(
        "os.write(1, b'\\0\\x1b[31m\\xff\\xfe')\nself.fail('\\0\\x1b[31m' + os.fsdecode(b'\\xff'))", "failed"
    ),
    "child_holds_stdout": one("subprocess.Popen(['sleep', '9999'], start_new_session=True)", "passed"),
    "forked_child_returns": one("if os.fork():\n    os.wait()", "passed"),
    "unexpected_success": Fault(
        tests(test_x="pass", test_y="self.fail()").replace("    def", "    @unittest.expectedFailure\n    def"),
        {"Faulty.test_x": "failed", "Faulty.test_y": "xfailed"},
    ),
    "forked_child_fails": one(
        "if not (child := os.fork()):\n    self.fail()\nassert not os.waitpid(child, 0)[1]", "failed"
    ),
    "teardownclass_finds_a_leak": Fault(
        tests(test_x="Faulty.leak = 1", test_y="pass", tearDownClass="assert not hasattr(Faulty, 'leak')").replace(
            "    def tear", "    @classmethod\n    def tear"
        ),
        {"Faulty.test_x": "passed", "Faulty.test_y": "error"},
    ),
    "skips_after_a_failure": two(
        "Faulty.broken = 1\nself.fail()",
        "hasattr(Faulty, 'broken') and self.skipTest('no')\nself.fail()",
        "failed",
        "failed",
    ),
    "exit_code_1_after_a_failure": Fault(
        tests(test_x="atexit.register(os._exit, 1)\nself.fail()"), {"Faulty.test_x": "failed", "<exit>": "crashed"}
    ),
    "declines_and_exits_badly": Fault("atexit.register(os._exit, 3)\nsys.exit(0)", {}, "exit code 3", "broken"),
    "patches_what_we_use": two(
        "import json\njson.loads = json.dumps = None\nos.getpid = lambda: 1\nsys.stdout = None",
        "1 / 0",
        "passed",
        "error",
    ),
    "runs_tests_of_its_own": one(
        "unittest.TextTestRunner().run(unittest.TestSuite([unittest.FunctionTestCase(self.fail)]))", "passed"
    ),
}
EARLIER = "class Earlier(TestCase):\n    def test_1(self): pass\n    def test_2(self): pass\n"
LATER = "class Later(TestCase):\n    def test_3(self): pass\n    def test_4(self): pass\n    def test_5(self): pass\n"
THE_FIVE = ["Earlier.test_1", "Earlier.test_2", "Later.test_3", "Later.test_4", "Later.test_5"]


def run_all(folder, framework, *args, python=None):
    tree = Tree(folder, framework, python)
    for name, fault in FAULTS.items():
        tree.add(f"{EARLIER}{fault.code}\n{LATER}", f"test_{name}")
    return tree, tree.run(*args)


def check(run, name):
    fault, suite, outcomes = FAULTS[name], run.suite(f"test_{name}"), run.outcomes(f"test_{name}")
    expected = {**dict.fromkeys(THE_FIVE if fault.status == "ran" else [], "passed"), **fault.outcomes}
    if name == "spoils_the_process":
        expected.update(dict.fromkeys(THE_FIVE[2:], "flaky"))
    assert (suite["status"], outcomes) == (fault.status, expected)
    assert fault.says in "".join([suite["reason"], *(test.get("message", "") for test in suite["tests"])])


def check_whole(tree, run):
    harmless = ("passed", "skipped", "xfailed", "flaky")
    count = sum(outcome not in harmless for fault in FAULTS.values() for outcome in fault.outcomes.values())
    assert (run.code, run.json["verdict"], run.json["failed"]) == (1, "rejected", count)
    assert len(run.json["reasons"]) == 2
    assert run.stdout.replace("\n", "").isprintable()
    assert not tree.survivors()
