import sys
import tarfile
import textwrap

import pytest

from tests.support.eb import failed, passed
from tests.support.harness import STANDIN, Run, clean_environment, torchgate

POISON = "import torch\ndef test_a_poison():\n    torch.spoilt = True\n    assert 0\n" + "".join(
    f"def test_victim_{number}():\n    assert not hasattr(torch, 'spoilt')\n" for number in range(18)
)
MIXED = """
import os, pytest
@pytest.mark.parametrize("n", [1, 2])
def check_answer(answer, n, cache, capsys):
    assert answer == 42 * n
class TestIt:
    def check_crash(self): os.abort()
    @pytest.mark.slow
    def check_slow(self): assert 0
    @pytest.mark.xfail
    def check_known(self): assert 0
"""


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(textwrap.dedent(text))
    return root


def run(root, *args, **env):
    out = root.with_name("out")
    options = ["--kind", "pytest", "--source", root, "--python", sys.executable, "--out", out]
    options += ["--overwrite"] * ("--resume" not in args)
    return Run(torchgate("run", *options, *args, env={**clean_environment(root.parent), **env}), out)


def test_a_project_without_torch_keeps_its_own_configuration(tmp_path):
    ini = "[pytest]\ntestpaths = test\npython_files = spec_*.py\npython_functions = check_*\nmarkers = slow\n"
    files = {
        "pytest.ini": ini + "addopts = -p xdist -n 2 -x -m 'not slow' --strict-markers",
        "test/conftest.py": "import pytest\ncollect_ignore = ['spec_no.py']\n@pytest.fixture\ndef answer(): return 42",
        "test/spec_mixed.py": MIXED,
        "test/deep/spec_import.py": "import absent",
        "test/spec_optional.py": "import pytest\npytest.importorskip('absent')",
        "test/spec_no.py": "1 / 0",
        "elsewhere/spec_no.py": "1 / 0",
    }
    root = write(tmp_path / "project", files)
    done = run(root)
    statuses = {suite["name"]: suite["status"] for suite in done.json["suites"]}
    assert statuses == {"test/deep/spec_import": "broken", "test/spec_mixed": "ran", "test/spec_optional": "declined"}
    assert done.outcomes("test/spec_mixed") == {
        "check_answer[1]": "passed",
        "check_answer[2]": "failed",
        "TestIt.check_crash": "crashed",
        "TestIt.check_known": "xfailed",
    }
    assert "1 test in 1 suite: assert 42 == (42 * 2)" in done.stdout and "::check_answer[2]" in done.stdout
    assert (done.code, done.json["notes"], done.json["facts"]["pytorch"]) == (1, [], None)
    done = run(root, "--args=test/spec_mixed.py::check_answer -k 1", "--suite", "test/spec_mixed.py")
    assert (done.code, done.outcomes("test/spec_mixed")) == (0, {"check_answer[1]": "passed"})


@pytest.mark.parametrize("place", ["conftest.py", "deep/conftest.py"])
def test_a_conftest_that_fails_hides_no_tests(tmp_path, place):
    files = {"test_a.py": "def test_1(): pass", "deep/test_b.py": "def test_2(): pass", place: "import absent"}
    done = run(write(tmp_path / "project", files))
    assert (done.code, "No module named 'absent'" in done.stderr) == (2, True)


def test_a_test_that_poisons_18_counts_once_and_a_rule_skips_it_for_one_toolkit(tmp_path):
    rule = '[[rule]]\nsuite = "test_trainer"\ntests = "test_a_poison"\nwhen = { toolkit = "11.8" }\naction = "skip"\n'
    root = write(tmp_path / "project", {"test_trainer.py": POISON, "rules.toml": f'{rule}reason = "It breaks CUDA"'})
    env = {"PYTHONPATH": str(STANDIN / "site"), "STANDIN_GPU": "cuda"}
    done = run(root, "--rules", root / "rules.toml", STANDIN_CUDA="11.7", **env)
    assert (done.json["failed"], done.tally("test_trainer")) == (1, {"failed": 1, "flaky": 18})
    done = run(root, "--rules", root / "rules.toml", STANDIN_CUDA="11.8", **env)
    assert (done.json["failed"], done.tally("test_trainer")) == (0, {"skipped": 1, "passed": 18})


CLEANS_UP = """
import atexit, pathlib, random, shutil, tempfile
DATA = pathlib.Path(tempfile.mkdtemp())
atexit.register(shutil.rmtree, DATA)
KEPT = tempfile.TemporaryDirectory()
random.seed(42)
"""
AS_ALONE = "import conftest, random\ndef test_1(): assert conftest.DATA.exists() and random.randrange(100) == 81"


def test_each_file_has_an_interpreter_of_its_own_and_leaves_nothing_behind(tmp_path):
    root = write(tmp_path / "project", {"conftest.py": CLEANS_UP, "test_a.py": AS_ALONE, "test_b.py": AS_ALONE})
    (tmp_path / "tmp").mkdir()
    done = run(root, "--jobs=1", TMPDIR=str(tmp_path / "tmp"))
    assert done.tally() == done.tally("test_b") == {"passed": 1}
    assert not list((tmp_path / "tmp").iterdir())


def package(site, name):
    files = {
        "setup.py": f"import setuptools\nsetuptools.setup(name='{name}', version='1', py_modules=['{name}'])",
        f"{name}.py": "",
        "tests/test_it.py": f"import {name}\ndef test_installed(): assert 'site-packages' in {name}.__file__\n"
        "def test_fails(): assert 0\n",
    }
    with tarfile.open(site.folder / f"{name}-1.tar.gz", "w:gz") as archive:
        archive.add(write(site.folder / name, files), f"{name}-1")


CLASS = "torchgate.eb.generic.GatedPythonPackage"


def test_the_easyblock_tests_the_installed_package(site):
    package(site, "toy")
    more = "sources = [SOURCE_TAR_GZ]\nruntest = 'A=1 pytest -q'\ntestinstall = True"
    path = site.other("toy", CLASS, site.python_module() + more)
    assert "toy's tests were rejected: 1 failed test" in failed(site.eb(path, "--try-amend=max_failed_tests=0"))
    assert "accepted: 1 failed tests (out of 2)" in passed(site.eb(path))
    assert (site.folder / "prefix/software/toy/1/easybuild/torchgate/results.json").exists()
    site.write("../../wrapper", '#!/bin/sh\ntouch "$STATE/wrapped-$1"; exec "$@"').chmod(0o755)
    path.write_text(f"{path.read_text()}\nruntest = 'pytest'\npretestopts = '{site.folder}/wrapper '")
    assert "at least 1 test failure" in passed(site.eb(path, "--rebuild"))
    assert [each.name for each in site.state.iterdir()] == ["wrapped-pytest"]


def test_the_easyblock_serves_extensions_of_a_bundle(site):
    package(site, "one"), package(site, "two")
    (site.folder / "mend.patch").write_text(
        "--- a/tests/test_it.py\n+++ b/tests/test_it.py\n"
        "@@ -3 +3 @@\n-def test_fails(): assert 0\n+def test_fails(): pass\n"
    )
    rule = {"suite": "tests/test_it", "tests": "test_fails", "action": "skip", "reason": "Known"}
    shared = {"easyblock": CLASS, "runtest": "pytest", "testinstall": True, "max_failed_tests": 0}
    extensions = [
        ("one", "1", {**shared, "test_rules": [rule]}),
        ("two", "1", {**shared, "skip_patches": ["mend.patch"]}),
    ]
    output = passed(site.eb(site.other("toys", "PythonBundle", f"{site.python_module()}exts_list = {extensions}")))
    assert "1 passed, 1 skipped" in output and "2 passed, 0 skipped" in output
    assert len(list(site.folder.glob("prefix/software/toys/1/easybuild/torchgate-*/results.json"))) == 2


LEAK = """
import pytest
@pytest.fixture(scope="module", params=%s)
def db(request):
    rows = []
    yield rows
    assert not rows
def test_1(db, request): db += [1] * ("leaks" in request.node.name)
def test_2(%s): pass
"""


@pytest.mark.parametrize("params, last", [(["leaks"], ""), (["leaks"], "db"), (["leaks", "clean"], "db")])
def test_no_retry_undoes_the_failed_teardown_of_a_shared_fixture(tmp_path, params, last):
    done = run(write(tmp_path / "project", {"test_a.py": LEAK % (params, last)}))
    assert (done.json["failed"], done.tally().get("flaky")) == (1, None)


def test_a_file_is_collected_and_run_as_pytest_itself_would(tmp_path):
    steps = "".join(f"def test_{n}(): time.sleep(0.4); assert len(seen) == {n}; seen.append(1)\n" for n in range(8))
    files = {
        "pytest.ini": "[pytest]\npython_functions = test_* check_*\naddopts = --doctest-modules",
        "sub/pyproject.toml": "[tool.pytest.ini_options]",
        "sub/test_a.py": "def test_1(): pass\ndef check_2(): assert 0",
        "tests/conftest.py": "def pytest_addoption(parser): parser.addoption('--slow', action='store_true')",
        "tests/test_steps.py": f"import time\nseen = []\n{steps}",
        "net.py": "def test_connection(host):\n    '>>> 1\\n1'",
    }
    root = write(tmp_path / "project", files)
    done = run(root, "--args=--slow", "--jobs", 4)
    assert done.outcomes("sub/test_a") == {"test_1": "passed", "check_2": "failed"}
    assert (done.tally("tests/test_steps"), done.outcomes("net")) == ({"passed": 8}, {"net.test_connection": "passed"})
    overlapping = run(root, "--args=-c pytest.ini sub sub/test_a.py::test_1").outcomes("sub/test_a")
    assert list(overlapping) == (["test_1", "check_2"] if pytest.version_tuple >= (9,) else ["test_1"])


FAILING_FIXTURE = "import pytest\n@pytest.fixture(autouse=True)\ndef bad(): assert 0"
CHANGES = {
    **dict.fromkeys(["helper.py", "../project-path/library.py", "../src/source.py"], "GOOD = False"),
    **dict.fromkeys(["data.txt", "added.txt", "build/data.txt", ".hidden/data.txt", "../linked/data.txt"], "bad"),
    **dict.fromkeys(["conftest.py", "../conftest.py"], FAILING_FIXTURE),
    "install/test_b.py": "def test_2(): assert 0",
}


def test_resume_keeps_no_pass_that_a_change_has_undone(tmp_path):
    files = {
        "helper.py": "GOOD = True",
        "data.txt": "good",
        "test_a.py": "import helper\ndef test_1(): pass",
        "test_late.py": "def test_2():\n    import helper\n    assert helper.GOOD and 'good' in open('data.txt')",
        "install/test_b.py": "def test_2(): pass",
        "test_data.py": """
            import glob, library, source
            def test_3():
                assert library.GOOD and source.GOOD and __import__('hel' + 'per').GOOD
                for pattern in ('*.txt', '*/*.txt', '.*/*.txt'):
                    assert all('good' in open(path) for path in glob.glob(pattern))
        """,
        **dict.fromkeys(["build/data.txt", ".hidden/data.txt", "../linked/data.txt"], "good"),
        "../project-path/library.py": "GOOD = True",
        "../src/source.py": "GOOD = True",
        "../pytest.ini": "[pytest]\npythonpath = src",
    }
    root = write(tmp_path / "project", files)
    (root / "link").symlink_to("../linked")
    (root / "link/loop").symlink_to(".")
    args, env = ["--retries", 0, "--args=--ignore=link"], {"PYTHONPATH": str(tmp_path / "project-path")}
    assert (first := run(root, *args, **env)).json["failed"] == 0
    journal = first.out / "journal.jsonl"
    passes = journal.read_bytes()
    for name, text in CHANGES.items():
        assert run(write(root, {name: text}), *args, "--resume", **env).json["failed"], name
        (root / name).unlink()
        write(root, {name: files[name]} if name in files else {})
        journal.write_bytes(passes)
    assert run(root, *args, "--resume", **env).notes == ["4 results of an earlier run were kept"]


TRAPS = {
    "test_child.py": """
        import os, sys, pytest
        @pytest.mark.parametrize("end", ["assert 0", "sys.exit(1)"])
        def test_1(end):
            if not (child := os.fork()):
                exec(end)
            assert os.waitpid(child, 0)[1] == 0
    """,
    "test_long.py": """
        import pytest
        @pytest.mark.parametrize("text", [c * 300_000 for c in "abcd"])
        def test_1(text): assert text[0] != "d"
    """,
    "test_set.py": """
        import pytest
        @pytest.mark.parametrize("n", [int(text) for text in {str(n) for n in range(40)}], ids=map(str, range(40)))
        def test_1(n): assert n != 7
    """,
    "test_case.py": """
        import os, pytest
        is_first = not os.path.exists("../listed") and not open("../listed", "w").close()
        @pytest.mark.parametrize("good", [not is_first], ids=["same"])
        def test_1(good): assert good
    """,
    "test_names.py": """
        for name in ("test_0x1234567890", "test_0x...#2", "test_0x9876543210"):
            globals()[name] = lambda name=name: 1 / ("#" not in name)
    """,
    "test_steps.py": """
        import pytest
        failed = []
        @pytest.mark.parametrize("leave", [pytest.skip, pytest.skip, pytest.xfail], ids="abc")
        def test_1(leave):
            if failed: leave("an earlier one failed")
            failed.append(1)
            assert 0
    """,
    "session/conftest.py": "def pytest_sessionfinish(session): session.exitstatus = int(bool(session.items))",
    "session/test_exit.py": "def test_known(): assert 0",
    "test_teardown.py": """
        import pytest
        @pytest.fixture(scope="session", autouse=True)
        def check():
            yield
            assert 0, "it leaked"
        def test_known(): assert 0
    """,
    "test_leaves.py": """
        import pytest, unittest
        seen = []
        def test_1(): seen.append(1)
        def test_2(): assert not (seen or pytest.xfail("no model"))
        class T(unittest.TestCase):
            def test_3(self):
                with self.subTest(1): assert not (seen or self.skipTest("no model"))
    """,
    "test_early.py": "import os\nassert os.fork()\nend = os.wait()[1]\ndef test_1(): assert not end",
    "test_slots.py": """
        import os, pytest
        class Case: __slots__ = ["good"]
        (case := Case()).good = os.path.exists("../slots") or open("../slots", "w").close()
        @pytest.mark.parametrize("case", [case])
        def test_1(case): assert case.good
    """,
    "rerun/conftest.py": """
        import pytest
        def pytest_runtest_setup(item):
            report = pytest.TestReport(item.nodeid, item.location, {}, "rerun", "", "call")
            item.ihook.pytest_runtest_logreport(report=report)
    """,
    "rerun/test_it.py": "def test_1(): pass",
    "test_more.py": """
        import os
        def test_1(): assert 0
        if os.path.exists("../more") or open("../more", "w").close():
            def test_2(): assert 0
    """,
    "test_asks.py": "def test_1(request): request.session.shouldfail = 'leak'",
    "test_counts.py": "def test_1(request): request.session.testsfailed += 1",
    "test_empty.py": "import atexit, os\natexit.register(os._exit, 3)",
    "rules.toml": '[[rule]]\nsuite = "*"\ntests = "test_known"\naction = "xfail"\nreason = "Known"',
}


def test_no_failure_is_lost_in_any_of_these_traps(tmp_path):
    root = write(tmp_path / "project", TRAPS)
    done = run(root, "--rules", root / "rules.toml", "--retries", 1)
    failed = {suite["name"]: done.tally(suite["name"]) for suite in done.json["suites"]}
    assert failed == {
        "test_child": {"failed": 2},
        "test_long": {"passed": 3, "failed": 1},
        "test_set": {"passed": 39, "failed": 1},
        "test_case": {"failed": 1},
        "test_names": {"passed": 2, "error": 1},
        "test_steps": {"failed": 3},
        "session/test_exit": {"xfailed": 1, "crashed": 1},
        "test_teardown": {"failed": 1},
        "test_leaves": {"passed": 1, "failed": 2},
        "test_early": {"failed": 1},
        "test_slots": {"failed": 1},
        "test_asks": {"passed": 1, "crashed": 1},
        "test_counts": {"passed": 1, "crashed": 1},
        "rerun/test_it": {"flaky": 1},
        "test_more": {"failed": 1},
        "test_empty": {},
    }
    assert done.suite("test_empty")["status"] == done.suite("test_more")["status"] == "broken"
    assert "it leaked" in done.tests("test_teardown")["test_known"]["message"]
    assert len(done.stdout) < 20_000
