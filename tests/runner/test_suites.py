"""Suites with odd habits. They do not affect each other, so that one run with retries and one without hold them all."""

import pytest

from tests.support.harness import Tree

LOAD = "unittest.TextTestRunner().run(unittest.defaultTestLoader.loadTestsFromTestCase(T))"
ADDRESSES = "class T(TestCase): pass\nkept = [object(), object()]\nfor each in kept: setattr(T, f'test_{each}', T.fail)"
VARYING = """
class A(TestCase):
    def test_1(self): os._exit(0)
    def test_2(self): 1 / 0
class U(TestCase): pass
setattr(U, f'test_{os.getpid()}', lambda self: None)
"""
LISTER, IS_LISTER = "LISTED_BY = os.getpid()\n", "self.assertEqual(LISTED_BY, os.getpid())"
THREAD = "threading.Thread(target=time.sleep, args=[999], daemon=True).start()"


def suite(*outcomes, body="", **more):
    return list(outcomes), {"body": body, **more}


RETRIED = {
    "main_block_runs_first": suite("passed", test_1="self.assertTrue(T.strict)", main="T.strict = True\nrun_tests()"),
    "runs_its_tests_itself": suite("failed", test_1="self.fail()", main=LOAD),
    "runs_its_tests_twice": suite("broken", test_1="pass", main=f"{LOAD}\n{LOAD}"),
    "calls_pytest": suite("failed", body="def test_x(): assert False", main="import pytest\npytest.main([__file__])"),
    "module_teardown_fails": suite("passed", "error", body="def tearDownModule(): 1 / 0", test_1="pass", test_2="pass"),
    "names_have_addresses": suite("failed", "failed", body=ADDRESSES),
    "sets_arguments_for_its_imports": suite(
        "passed", before="sys.argv.append('--executor=old')", test_1="assert '--executor=old' in torch.ARGV_AT_IMPORT"
    ),
    "sets_a_variable_for_its_imports": suite(
        "passed", before="import helper", test_1="assert torch.SETTING_AT_IMPORT == 'on'"
    ),
    "has_a_suite_class_with_its_own_run": suite(
        "broken",
        body="class Own(unittest.TestSuite):\n    def run(self, result): 1 / 0",
        main="unittest.TextTestRunner().run(unittest.TestSuite([Own()]))",
    ),
    "fails_when_its_runner_stops": suite(
        *["passed", "crashed"],
        body="class Late(unittest.TextTestResult):\n    def stopTestRun(self): self.errors.append((T('test_1'), ''))",
        test_1="pass",
        main="unittest.main(argv=['x'], testRunner=unittest.TextTestRunner(resultclass=Late))",
    ),
    "has_a_thread_and_is_not_forked": suite("passed", body=LISTER + THREAD, test_1=IS_LISTER),
    "uses_a_gpu_and_is_not_forked": suite("passed", body=LISTER + "torch.cuda.in_use = True", test_1=IS_LISTER),
}
NOT_RETRIED = {
    "lists_a_test_only_once": suite(
        *["crashed", "not-run", "passed"],
        test_1="os._exit(0)",
        test_2="pass",
        test_3="pass",
        main="first_time('') or delattr(T, 'test_2')\nrun_tests()",
    ),
    "crashes_last_and_exits_badly": suite("crashed", "crashed", body="atexit.register(os.abort)", test_1="os._exit(0)"),
    "crashes_last_and_runs_twice": suite(
        "broken", main="try: run_tests()\nfinally: unittest.main(argv=['x'])", test_1="os._exit(0)"
    ),
    "has_a_name_that_varies": suite("crashed", "error", "not-run", body=VARYING),
    "imports_pytests_main": suite("failed", main="from pytest import main\nmain([__file__])", test_1="self.fail()"),
    "hides_pytest": suite("broken", main="getattr(__import__('pytest'), 'main')([__file__])", test_1="self.fail()"),
    "breaks_its_gpu_context": suite(
        *["error"] + ["passed"] * 18,
        test_01="torch.cuda.in_use = torch.cuda.broken = True\ntorch.cuda.synchronize()",
        **{f"test_{number:02}": "torch.cuda.synchronize()" for number in range(2, 20)},
    ),
}
SUITES = {**RETRIED, **NOT_RETRIED}
UNDER_PYTEST = {"hides_pytest": ["failed"]}  # where pytest is expected, and so followed


@pytest.fixture(scope="module", params=["unittest", "pytest"])
def framework(request):
    return request.param


@pytest.fixture(scope="module")
def runs(framework, tmp_path_factory):
    found = {}
    for suites, retries in [(RETRIED, 2), (NOT_RETRIED, 0)]:
        tree = Tree(tmp_path_factory.mktemp("suites"), framework)
        tree.write("helper.py", "import os\nos.environ['SETTING'] = 'on'")
        for name, (_, source) in suites.items():
            tree.add(name=f"test_{name}", **source)
        found.update(dict.fromkeys(suites, tree.run("--retries", retries)))
    return found


@pytest.mark.parametrize("name", SUITES)
def test_a_suite_that(runs, framework, name):
    expected = (framework == "pytest" and UNDER_PYTEST.get(name)) or SUITES[name][0]
    status, outcomes = runs[name].suite(f"test_{name}")["status"], runs[name].outcomes(f"test_{name}")
    assert (list(outcomes.values()) if status == "ran" else [status]) == expected


def test_names_with_addresses_survive_a_new_process(runs):
    tests = runs["names_have_addresses"].tests("test_names_have_addresses")
    assert sorted(tests) == ["T.test_<object object at 0x...>", "T.test_<object object at 0x...>#2"]
    assert [test["attempts"] for test in tests.values()] == [3, 3]
