"""What release 0.2.0 stored still opens, and its runs go on. See released/README.rst.

That release set SANDCASTLE=1 for all tests, so some tests that are skipped today were reported as passed.
"""

import json
import shutil

import pytest
from torchgate.store import pulse

from tests.support.harness import Run, essence
from tests.support.released import DATA, Place, check_every_format

VERDICTS = {"sample": "accepted", "interrupted": "rejected", "installation": "accepted"}
RANKS = "distributed/test_ranks"
FALSE_PASSES = {f"T.test_nccl_{name}" for name in ("barrier", "broadcast", "gather", "reduce")}
each_run = pytest.mark.parametrize("name", ["sample", "interrupted"])


class Place020(Place):
    data = DATA / "0.2.0"

    def __init__(self, root, facts=None):
        super().__init__(root, facts)
        self.prefix = root / "site/prefix/software/PyTorch/2.6.0"
        self.values.update({key.upper(): self.facts[key] for key in ("os", "kernel", "libc")})
        self.values.update(CPU_VENDOR=json.dumps(self.facts["cpu_vendor"]), SPACE=pulse._space())

    def stored(self, name):
        return json.loads(self.read(f"printed/{name}.json"))

    def install(self):
        """Lays out the installation as eb did, and loads its module. Returns the folder of its results."""
        packages = self.prefix / self.values["PURELIB"]
        shutil.move(self.root / "python" / self.values["PURELIB"], packages)
        shutil.rmtree(self.root / "tree")
        self.env.update(EBROOTPYTORCH=str(self.prefix), PYTHONPATH=str(packages))
        self.env["PATH"] = f"{self.python.parent}:{self.env['PATH']}"
        return self.restore("installation", self.prefix / "easybuild/torchgate")


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    return Place020(tmp_path_factory.mktemp("today").resolve())


@pytest.fixture(scope="module")
def fresh(today):
    return today.run()


@pytest.fixture(scope="module")
def fresh_with_the_variable(tmp_path_factory, today):
    place = Place020(tmp_path_factory.mktemp("variable").resolve(), today.facts)
    place.env["SANDCASTLE"] = "1"
    return place.run()


@pytest.fixture
def place(tmp_path, today):
    return Place020(tmp_path.resolve(), today.facts)


def with_outcome(results, *outcomes):
    return {
        f"{suite['name']}::{test['id']}"
        for suite in results["suites"]
        for test in suite["tests"]
        if test["outcome"] in outcomes
    }


def executed(results):
    """The tests whose setUp has run."""
    return with_outcome(results, "passed", "failed", "xfailed")


def false_passes_as(results):
    _, outcomes = essence(results)[3][RANKS, None]
    return {outcomes[test] for test in FALSE_PASSES}


def test_the_variable_makes_passes_of_skips_as_it_did_in_the_kept_runs(today, fresh, fresh_with_the_variable):
    assert false_passes_as(fresh) == {"skipped"}
    assert false_passes_as(fresh_with_the_variable) == {"passed"}
    for name in VERDICTS:
        assert false_passes_as(today.stored(name)) == {"passed"}
    assert today.stored("sample")["total"] < fresh["total"]


@pytest.mark.parametrize("name", VERDICTS)
def test_a_folder_opens_whole_in_every_format(place, name):
    folder = place.prefix / "easybuild/torchgate" if name == "installation" else place.out  # reports name it
    assert check_every_format(place, name, folder) == VERDICTS[name]


@each_run
def test_a_resumed_run_repeats_its_suites_and_ends_like_a_fresh_one(place, fresh, name):
    place.restore(name, place.out)
    assert essence(place.run("--resume")) == essence(fresh)
    assert set(place.calls()) == executed(fresh)


def test_the_installation_passes_verify(place):
    place.install()
    run = Run(place.command("verify", "--out", place.out, "--max-regressions", 0), place.out)
    assert (run.code, run.json["reasons"], run.json["warnings"]) == (0, [], []), run.stdout
    assert (run.json["total"], run.json["failed"]) == (place.stored("installation")["total"], 1)
    assert not run.json["baseline"]["lost"]


@pytest.mark.parametrize(
    ("test", "code", "outcome"),
    [("test_plain::T.test_fails", 1, "failed"), (f"{RANKS}::T.test_gloo_gather", 0, "passed")],
)
def test_rerun_finds_the_installations_tests(place, test, code, outcome):
    done = place.command("rerun", place.install(), test)
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (code, [f"torchgate: {test}: {outcome}"]), done.stderr


def test_with_the_installation_as_its_baseline_a_run_of_today_loses_no_test(place):
    results = place.run("--baseline", place.restore("installation", place.root / "installation"))
    assert false_passes_as(results) == {"skipped"}
    assert (results["verdict"], results["reasons"]) == ("accepted", [])
    (warning,) = results["warnings"]
    assert "4 tests that passed there and are skipped here do not count as lost" in warning
    assert not results["baseline"]["lost"]
    assert not results["baseline"]["regressions"]
