import fnmatch
import itertools
import json
import platform

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torchgate.config.host import Facts
from torchgate.config.rules import conditions, excludes, files
from torchgate.config.rules.model import Layer
from torchgate.config.rules.names import Names
from torchgate.util.errors import UsageError

A100 = Facts(
    pytorch="2.6.0a0",
    python="3.12.3",
    accelerator="cuda",
    toolkit="11.8.89",
    features=["mkl"],
    packages={"numpy": "2.0.0rc1"},
    cpu_arch="ppc64le",
    cpu_features=["vsx"],
    gpus=4,
    gpu_arch=["sm_80"],
    gpu_model=["NVIDIA A100-SXM4-40GB"],
)


def rule(action, suite="test_a", **more):
    values = {"suite": suite, "action": action, "reason": "Because", **more}
    lines = (f"{key} = {value if key in ('when', 'env') else json.dumps(value)}\n" for key, value in values.items())
    return "[[rule]]\n" + "".join(lines)


def read(tmp_path, data):
    (tmp_path / "r.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
    configuration = files.Configuration()
    configuration.read(tmp_path / "r.toml", Layer.SITE)
    return configuration


@pytest.mark.parametrize(
    "key, holds, fails",
    [
        ("pytorch", ">=2.6,<2.7", ">2.6.0"),
        ("pytorch", "==2.6.0+cu124", "<2.6"),
        ("pytorch", ["2.1", "2.6"], "2.6.1"),
        ("python", "3.12", "3.1"),
        ("toolkit", "11.8", "11.7"),
        ("accelerator", [" CUDA", "rocm"], "cpu"),
        ("features", ["MKL", "!fbgemm"], ["mkl", "nccl"]),
        ("packages", {"NumPy": ">=2", "scipy": "absent"}, {"scipy": ">=1"}),
        ("cpu_arch", "POWER", "AArch64"),
        ("cpu_features", "!avx2", "avx2"),
        ("gpus", ">=2", 0),
        ("gpu_arch", ["SM_80", "gfx90a"], "sm_86"),
        ("gpu_model", "a100", "*H100*"),
    ],
)
def test_conditions(key, holds, fails):
    assert conditions.parse({key: holds}).holds(A100)
    assert not conditions.parse({key: fails}).holds(A100)
    assert not conditions.parse({key: holds}).holds(Facts())


@pytest.mark.parametrize(
    "text, says",
    [
        (
            rule("skip") + rule("skip", test=["x"]),
            "r.toml, rule 2: unknown key 'test'; the nearest valid one is 'tests'",
        ),
        (rule("skipp"), "nearest valid one is 'skip'"),
        (rule("skip", reason=" "), "reason"),
        (rule("skip", tests=[]), "tests"),
        ('[[rule]]\nsuite = "a"\naction = "skip"', "reason is missing"),
        (rule("skip", when='{ accelerator = "nvidia" }'), "accelerator: unknown value 'nvidia'"),
        (rule("skip", when='{ gpu_arch = "A100" }'), "not a GPU architecture"),
        (rule("skip", when='{ pytorch = "newer than 2" }'), "not a version range"),
        (rule("skip", when="{ pytorch = 2.10 }"), "in quotes"),
        (rule("skip", when='"True"'), "when must be a table"),
        (rule("timeout"), "needs a value for timeout"),
        (rule("skip", timeout=5), "can only be used with"),
        (rule("env", env='{ A = "1" }', tests=["T.*"]), "whole suites"),
        ("[rule]", "two brackets"),
        ("[[rules]]", "nearest valid one is 'rule'"),
        ("[[setting]]\nmax_failed_test = 1", "setting 1: unknown key"),
        ("format = 2", "has format 2"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("[[rule]", "not valid TOML"),
        (rule("skip").encode("utf-16"), "not UTF-8"),
        pytest.param("#" * (21 << 20), "larger than the limit", id="huge"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_rule_file_is_refused_with_the_cause(tmp_path, text, says):
    with pytest.raises(UsageError) as error:
        read(tmp_path, text)
    assert says in str(error.value)


def test_a_rule_file_reads_the_same_however_it_was_saved(tmp_path):
    typed = rule(" Skip", " test_a.py ", tests=["T::test_1 "], when='{ accelerator = "CUDA" }')
    (made,) = read(tmp_path, "\ufeff" + typed.replace("\n", "  \r\n")).rules
    assert (made.action, made.suites, made.tests) == ("skip", ("test_a",), ("T.test_1",))
    assert made.when.holds(A100)


@given(st.text("ab.*?", max_size=6).filter(bool), st.lists(st.text("ab.", min_size=1, max_size=6)))
def test_the_index_of_names_agrees_with_fnmatch(pattern, names):
    assert Names(names).select(pattern) == sorted(set(fnmatch.filter(names, pattern)))


def test_brackets_in_a_name_are_literal():
    assert Names(["test_x[1-2]", "test_x1"]).select("test_?[1-2]") == ["test_x[1-2]"]


def test_excluded_tests_has_keys_for_accelerators_and_architectures():
    keys = {"": ["a "], "POWER": ["b"], "x86_64": ["c"], "cuda": ["d"], "cpu": ["e"], "sm_80": ["f"], "gfx90a": ["g"]}
    held = [each for each in excludes.from_excluded_tests(keys) if each.when.holds(A100)]
    assert [each.suites for each in held] == [("a*",), ("b*",), ("d*",), ("f*",)]


def test_each_action_has_its_effect(each_tree):
    each_tree.add(
        "for n in range(2): globals()[f'Made{n}'] = type(f'Made{n}', (TestCase,), {'test_cpu_float32': TestCase.fail})",
        test_xfail="1 / 0",
        test_xfail_crash="os.abort()",
        test_xfail_stale="pass",
        test_flaky="assert not any(first_time(n) for n in range(4))",
        test_slow="time.sleep(999)",
        test_env="assert torch.SETTING_AT_IMPORT == 'on'",
    )
    each_tree.add("1 / 0", "test_b")
    rules = [
        rule("skip", tests=["Made*.test_cpu_*", "T.test_gone"]),
        rule("skip", ["test_b", "test_nowhere"]),
        rule("xfail", tests=["T.test_xfail*"]),
        rule("flaky", tests=["T.test_flaky"]),
        rule("timeout", tests=["T.test_slow"], timeout="1s"),
        rule("env", env='{ SETTING = "on" }'),
        rule("skip", when='{ accelerator = "rocm" }'),
    ]
    path = each_tree.rules("".join(rules))
    run = each_tree.run("--rules", path)
    assert run.outcomes() == {
        "Made0.test_cpu_float32": "skipped",
        "Made1.test_cpu_float32": "skipped",
        "T.test_xfail": "xfailed",
        "T.test_xfail_crash": "crashed",
        "T.test_xfail_stale": "passed",
        "T.test_flaky": "flaky",
        "T.test_slow": "timeout",
        "T.test_env": "passed",
    }
    assert (
        run.tests()["Made0.test_cpu_float32"]["message"] == f"Skipped by rule: Because (command line: {path}, rule 1)"
    )
    assert run.suite("test_b")["status"] == "excluded"
    for note in (
        "stale rule: test_a T.test_xfail_stale",
        "T.test_gone matched nothing",
        "test_nowhere matched nothing",
    ):
        assert note in "\n".join(run.notes)


@pytest.mark.parametrize("tests", [{}, {"tests": ["T.test_1"]}])
def test_a_serial_rule_gives_the_machine_to_one_suite_or_test(tree, tests):
    tree.add(test_1="time.sleep(0.5)\nassert not (STATE / 'busy').exists()")
    tree.add(name="test_b", test_1="(STATE / 'busy').touch()\ntime.sleep(2)\n(STATE / 'busy').unlink()")
    assert tree.run("--retries", 0, "--rules", tree.rules(rule("serial", **tests))).tally() == {"passed": 1}


def test_a_suites_own_limit_replaces_the_runs(tree):
    tree.add(test_1="self.fail()", test_2="self.fail()")
    within = tree.run("--max-failed-tests", 0, "--rules", tree.rules(rule("max_failed", max_failed=2)))
    beyond = tree.run("--rules", tree.rules(rule("max_failed", max_failed=1)))
    assert (within.code, within.json["failed"]) == (0, 0)
    assert beyond.json["reasons"] == ["2 failed tests in test_a, more than its max_failed = 1"]


def test_run_undoes_the_skip_of_a_weaker_layer_only(tree):
    for name in ("test_a", "test_b", "test_c"):
        tree.add(name=name, test_1="pass", test_2="pass")
    site = rule("skip") + rule("skip", "test_b", tests=["T.*"]) + rule("run", "test_c")
    tree.write("../../config/torchgate/site.toml", site)
    run = tree.run(
        "--rules", tree.rules(rule("run", tests=["T.test_2"]) + rule("run", "test_b") + rule("skip", "test_c"))
    )
    assert run.outcomes() == {"T.test_1": "skipped", "T.test_2": "passed"}
    assert (run.tally("test_b"), run.suite("test_c")["status"]) == ({"passed": 2}, "excluded")


def test_settings_come_from_the_strongest_layer_whose_condition_holds(tree):
    tree.add(test_1="pass")
    here = f'when = {{ cpu_arch = "{platform.machine()}" }}'
    system = '[[setting]]\nretries = 1\ntest_timeout = "1m"\nsuite_timeout = "1h"\njobs = 1\nprofile = "Quick"'
    tree.write("../../system/torchgate/a.toml", system)
    tree.write("../../config/torchgate/a.toml", f"[[setting]]\n{here}\nretries = 3\nmax_failed_tests = 50")
    named = tree.rules('[[setting]]\ntest_timeout = 90\n[[setting]]\nwhen = { cpu_arch = "riscv64" }\nretries = 9')
    env = {"XDG_CONFIG_DIRS": f"{tree.folder}/system", "TORCHGATE_RULES": str(named), "TORCHGATE_JOBS": "5"}
    settings = tree.plan("--suite-timeout", "2h", **env)["settings"]
    wanted = {"retries": 3, "max_failed_tests": 50, "test_timeout": 90, "jobs": 5, "suite_timeout": 7200}
    assert settings == {**settings, **wanted, "profile": "quick"}


def test_pytorchs_disabled_tests_are_skipped(tree):
    names = ["test_x", "test_x_cpu_float32", "test_x_other", "test_rocm", "test_linux"]
    tree.add(**dict.fromkeys(names, "pass"))
    platforms = {"test_x": [], "test_rocm": ["rocm", "win"], "test_linux": ["linux"]}
    disabled = {f"{name} (__main__.T)": ["its issue", where] for name, where in platforms.items()}
    tree.write(excludes.DISABLED_FILE, json.dumps({**disabled, "test_x_other (__main__.TT)": ["", []]}))
    run = tree.run()
    assert [run.outcomes()[f"T.{name}"] for name in names] == ["skipped", "skipped", "passed", "passed", "skipped"]
    assert "its issue" in run.tests()["T.test_x"]["message"]


def test_every_catalogue_rule_has_a_range_and_a_source():
    rules = files.catalogue().rules
    assert len(rules) > 100
    assert all(each.sources and each.when.unknowns(Facts(pytorch="1.10")) is None for each in rules)
    endless = [each.suites for each in rules if each.when.unknowns(Facts(pytorch="2.10")) is not None]
    mended = [each for each in rules if each.suites == ("torchgate/kernels",)]
    assert all(each.when.unknowns(Facts(pytorch="2.14.1")) is None for each in mended)
    endless = [suites for suites in endless if suites != ("torchgate/kernels",)]
    assert endless == [("test_ci_sanity_check_fail",), ("test_hub",)]  # which fail and download by design


def test_the_shortcuts_for_globs_select_what_fnmatch_does():
    names = ["".join(letters) for size in range(1, 6) for letters in itertools.product("a_b", repeat=size)]
    index = Names(names)
    for pattern in ("".join(letters) for size in range(1, 6) for letters in itertools.product("a_*?", repeat=size)):
        assert index.select(pattern) == sorted(fnmatch.filter(names, pattern))
