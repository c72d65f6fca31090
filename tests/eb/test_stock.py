"""The stock easyconfigs, with their own parameters and with sources of the real shape, on the stand-in tree."""

import json
import os
import re
import shutil
import tarfile

import pytest
from torchgate.config.rules.excludes import DISABLED_FILE, DisabledTests
from torchgate.util.errors import UsageError

from tests.support.eb import INCLUDE, STOCK, Site, passed, stock_values, write_other_sources
from tests.support.harness import STANDIN

EASYCONFIGS = [path for path in sorted(STOCK.glob("*.eb")) if "whl" not in path.name]
# What cannot be had here: the toolchain, the dependencies, the real sources and their build.
INSTEAD = """
toolchain = SYSTEM
versionsuffix = '-{number}'
dependencies = [('cuda/12', EXTERNAL_MODULE)] if {cuda} else []
builddependencies = osdependencies = checksums = []
skipsteps = ['configure', 'build']
testinstall = use_pip = False
pretestopts = {before!r}
test_retries = 0
"""
# Nor do the patches fit the stand-in, so they are only noted. tests/real has some applied to real trees.
HOOKS = """
from easybuild.framework import easyblock
def note(patch, tree, **_):
    with open(f"{tree}/patched", "a") as file:
        print(patch.rpartition("/")[2], file=file)
easyblock.apply_patch = note
"""
SEEN = "(Path.cwd().parent / 'seen').write_text(__import__('json').dumps([os.getcwd(), dict(os.environ)]))"
RAW_LIST = {
    "test_disabled (__main__.T)": ["101", "https://example.org/101", ["linux", "rocm"]],
    "test_elsewhere (__main__.T)": ["102", "https://example.org/102", ["mac", "dynamo"]],
}


def excluded_by(values):
    return [name.strip() for name in values["excluded_tests"][""]]


def write_sources(site, values, folder):
    version = values["version"]
    tree = shutil.copytree(site.root, folder / "tree", ignore=shutil.ignore_patterns("torch"))
    (tree / "version.txt").write_text(f"{version.rpartition('.')[0]}.0a0\n")
    handlers = []
    for name in excluded_by(values):
        if name.rpartition("/")[2].startswith("test_"):
            (tree / "test" / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / "test" / f"{name}.py").write_text("1 / 0")
        else:
            handlers.append(f'CUSTOM_HANDLERS["{name}"] = run_test')
    runner = tree / "test/run_test.py"
    runner.write_text(runner.read_text().replace("\nTESTS = ", "\n".join(["", *handlers, "TESTS = "])))
    with tarfile.open(folder / f"pytorch-v{version}.tar.gz", "w:gz") as archive:
        archive.add(tree, f"pytorch-v{version}")
    write_other_sources(values, folder, RAW_LIST)


@pytest.fixture(scope="module")
def tested(tmp_path_factory):
    """One eb command takes them all through their test steps. Gives each one's build folder."""
    site = Site(tmp_path_factory.mktemp("stock"))
    site.add(test_1=SEEN, test_disabled="self.fail()", test_elsewhere="pass")
    site.write("../../external/cuda/12.lua", "")
    copies = []
    for number, path in enumerate(EASYCONFIGS):
        (folder := site.folder / str(number)).mkdir()
        write_sources(site, values := stock_values(path), folder)
        torch = f"export PYTHONPATH={STANDIN}/site STANDIN_VERSION={values['version']} && "
        if "CUDA" in path.name:
            torch += "export STANDIN_GPU=cuda && "
        more = INSTEAD.format(number=number, cuda="CUDA" in path.name, before=torch + values.get("pretestopts", ""))
        copies.append(folder / path.name)
        copies[-1].write_text(path.read_text() + more)
    hooks = site.write("../../hooks.py", HOOKS)
    passed(site.eb(*copies, INCLUDE, f"--hooks={hooks}", "--stop=test", "--disable-cleanup-builddir"))
    return {path: next(site.folder.glob(f"prefix/build/PyTorch/*/*-{n}")) for n, path in enumerate(EASYCONFIGS)}


def test_each_stock_easyconfig_gets_its_patches_in_order(tested):
    assert len(tested) >= 20
    for path, build in tested.items():
        values = stock_values(path)
        applied = (build / f"pytorch-v{values['version']}/patched").read_text().split()
        assert applied[: len(values["patches"])] == values["patches"] and len(set(applied)) == len(applied), path


def test_each_stock_easyconfig_runs_the_tests_that_it_asks_for_under_its_own_limit(tested):
    for path, build in tested.items():
        values = stock_values(path)
        results = json.loads((build / "easybuild/torchgate/results.json").read_text())
        statuses = {suite["name"]: suite["status"] for suite in results["suites"]}
        assert statuses == {**dict.fromkeys(excluded_by(values), "excluded"), "test_a": "ran"}, path
        has_list = DISABLED_FILE in str(values["sources"])
        outcomes = [test["outcome"] for suite in results["suites"] for test in suite["tests"]]
        assert outcomes == ["passed", "skipped" if has_list else "failed", "passed"], path
        assert (results["verdict"], results["max_failed_tests"]) == ("accepted", values.get("max_failed_tests", 10))


def test_the_tests_get_the_variables_of_each_stock_runtest(tested):
    for path, build in tested.items():
        values = stock_values(path)
        tree = (build / f"pytorch-v{values['version']}").resolve()
        cwd, seen = json.loads((tree / "seen").read_text())
        assigned = dict(re.findall(r"\b([A-Z]\w+)=(\S+)", values["runtest"].replace("%(start_dir)s", str(tree))))
        assert assigned and {name: os.path.normpath(seen[name]) for name in assigned} == assigned, path
        assert cwd == str(tree / "test")


def disabled(folder, entries, modes=()):
    (folder / DISABLED_FILE).write_text(entries if isinstance(entries, str) else json.dumps(entries), "utf-8")
    return DisabledTests(folder, modes)


@pytest.mark.parametrize("number", [[], ["7"], [7]])
@pytest.mark.parametrize(
    "name, test, skipped",
    [
        ("test_x (__main__.T)", "T.test_x", True),
        ("test_x (jit.test_y.T)", "TCPU.test_x_cpu_float32", True),
        ("test_x (__main__.T)", "T.test_x_bool", True),
        ("  test_x  (__main__.T) and more", "T.test_x", True),
        ("test_x_Offload(on=True) (__main__.T)", "T.test_x_Offload(on=True)", True),
        ("test_x_cpu_int8 (__main__.T)", "TCPU.test_x_cpu_int8_bool", True),
        ("test_x (__main__.T)", "TCPU.test_x_cpu", False),
        ("test_x (__main__.T)", "TCPU.test_x_cpu_int8_bool", False),
        ("test_x (__main__.T)", "TCPU.test_x_cpu_complex32", False),
        ("test_x_cpu (__main__.T)", "TCPU.test_x_cpu_float32", False),
        ("test_x (__main__.TT)", "T.test_x", False),
        ("test_x", "T.test_x", False),
    ],
)
def test_names_in_the_disabled_list_match_as_in_pytorch(tmp_path, number, name, test, skipped):
    rule = disabled(tmp_path, {name: [*number, "its URL", []]}).rule_for(test)
    assert (rule and rule.reason) == ("Disabled by PyTorch: its URL" if skipped else None)


@pytest.mark.parametrize(
    "platforms, modes, skipped",
    [
        (["linux", "win"], [], True),
        (["mac", "xpu", "rocm", "asan", "slow", "dynamo", "dynamo_wrapped", "inductor"], ["tv"], False),
        (["rocm"], ["rocm"], True),
        (["slow"], ["slow"], True),
        (["dynamo_wrapped"], ["inductor"], True),
        (["inductor"], ["dynamo"], False),
        (["cuda"], [], True),
        (["<fill this in", "mac"], [], False),
    ],
)
def test_platforms_in_the_disabled_list_hold_as_in_pytorch(tmp_path, platforms, modes, skipped):
    entries = {"test_x (__main__.T)": ["7", "", platforms]}
    assert bool(disabled(tmp_path, entries, modes).rule_for("T.test_x")) == skipped


def test_the_disabled_list_follows_the_variables_and_options_of_the_run(site):
    words = ["rocm", "slow", "dynamo", "asan"]
    site.add(**{f"test_{word}": "pass" for word in words})
    site.write(DISABLED_FILE, "\ufeff" + json.dumps({f"test_{word} (__main__.T)": ["7", "", [word]] for word in words}))
    env = {"PYTORCH_TEST_WITH_SLOW": "1", "PYTORCH_TEST_WITH_ASAN": "0", "STANDIN_GPU": "rocm"}
    run = site.run("--args=--inductor", PYTHONPATH=str(STANDIN / "site"), **env)
    assert [run.outcomes()[f"T.test_{word}"] for word in words] == ["skipped", "skipped", "skipped", "passed"]


@pytest.mark.parametrize(
    "text, says",
    [
        ("<Error>AccessDenied</Error>", "line 1 column 1"),
        ("[]", "expected an object"),
        ("[" * 100_000, ""),
        *((f'{{"test_x (T)": {entry}}}', "the entry of 'test_x") for entry in ('"ab"', "[[]]", '["", "linux"]', "1")),
        ('{"test_x (T)": ["7", "", [[]]]}', "a list of platforms"),
    ],
    ids=lambda text: text[:30],
)
def test_something_else_in_place_of_the_disabled_list_is_refused(tmp_path, text, says):
    with pytest.raises(UsageError, match=f"is not PyTorch's list of disabled tests: .*{says}"):
        disabled(tmp_path, text)


def test_tests_that_a_handler_has_unittest_discover_are_counted_one_by_one(tree):
    """As run_test.py does for test_openreg."""
    command = "[sys.executable, '-m', 'unittest', 'discover', '-s', folder + '/extension', '-v']"
    tree.write("handlers.py", f"CUSTOM_HANDLERS['test_a'] = lambda name, folder, _: subprocess.call({command})")
    tree.write("beside.py", "")
    tree.add(name="extension/test_one", test_1="import beside", test_2="self.fail()")
    tree.add(name="extension/test_two", test_3="os.abort()", test_4="pass")
    run = tree.run("--suite", "test_a", "--retries", "0")
    assert run.outcomes() == {"T.test_1": "passed", "T.test_2": "failed", "T.test_3": "crashed", "T.test_4": "passed"}
