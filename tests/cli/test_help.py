"""The help of each command, and the nearest name to a mistyped one."""

import random
import re
import shlex

import pytest
from torchgate import cli
from torchgate.config.rules.model import Layer, Rule
from torchgate.config.rules.policy import Policy
from torchgate.model import events
from torchgate.model.results import Outcome, Result, Status, SuiteResult
from torchgate.store import journal
from torchgate.util.errors import nearest

from tests.support.eb import EASYCONFIG

COMMANDS = cli._parser().commands


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_each_help_has_a_description_and_examples_that_parse(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    with pytest.raises(SystemExit, match="0"):
        cli.main([*command.split(), "--help"])
    usage, description, *_, examples = capsys.readouterr().out.split("\n\n")
    assert usage.startswith(f"usage: torchgate {command}") and usage.count("\n") == 0
    assert description.endswith(".") and re.match("Examples?:\n  ", examples) and f"torchgate {command}" in examples
    for line in re.findall(r"(?m)^  torchgate ([^>\n]*)", examples):
        assert cli._parser().parse_args(shlex.split(line)).command


@pytest.mark.parametrize("command", COMMANDS)
def test_each_argument_is_explained_and_no_group_is_long(command):
    parser = COMMANDS[command]
    assert [action.dest for action in parser._actions if not action.help] == []
    assert max(len(group._group_actions) for group in parser._action_groups) <= 10


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def refusal(line, code=2):
        assert cli.main(shlex.split(line)) == code
        said = capsys.readouterr()
        assert code != 2 or (said.out, said.err.count("\n")) == ("", 1)
        return said.out + said.err

    return refusal


@pytest.mark.parametrize(
    "line, meant",
    [
        ("rnu", "run"),
        ("STATUS x", "status"),
        ("--verison", "--version"),
        ("run --ot x", "--out"),  # although the required option is then missing
        ("run -out x", "--out"),
        ("run --out x -j 4", "--jobs"),
        ("run --out x --max_failed_tests=3", "--max-failed-tests"),
        ("run --out x --kind pytes", "pytest"),
        ("run --out x --profile quik", "quick"),
        ("run --out x --backend slrum", "slurm"),
        ("plan x.eb --assume acelerator=cuda", "accelerator"),
        ("report x --format htlm", "html"),
        ("compare x y --format markdwon", "markdown"),
        ("smoke --skip complie", "compile"),
        ("plan ./sub/PyTorch-2.6.0-fos.eb", "PyTorch-2.6.0-foss.eb"),
        ("check sub/pytorch-2.6.0-foss.eb", "PyTorch-2.6.0-foss.eb"),
        ("run --out x --rules sub/stie.toml", "site.toml"),
    ],
)
def test_a_mistyped_word_gets_the_nearest_name(refusal, tmp_path, line, meant):
    (tmp_path / "sub").mkdir()
    for name in ("PyTorch-2.6.0-foss.eb", "PyTorch-2.1.2-foss.eb", "site.toml"):
        (tmp_path / "sub" / name).touch()
    assert f"the nearest valid one is {meant!r}" in refusal(line)


def test_an_easyconfig_is_compared_with_those_in_the_robot_paths(refusal, tmp_path, monkeypatch):
    (folder := tmp_path / "robot/p/PyTorch").mkdir(parents=True)
    (folder / "PyTorch-2.6.0-foss-2024a.eb").touch()
    monkeypatch.setenv("EASYBUILD_ROBOT_PATHS", str(tmp_path / "robot"))
    assert "is 'PyTorch-2.6.0-foss-2024a.eb'" in refusal("plan PyTorch-2.6-foss-2024a.eb")


@pytest.mark.parametrize("word, meant", [("max_failed_test", "max_failed_tests"), ("exluded_tests", "excluded_tests")])
def test_a_mistyped_parameter_of_the_stock_easyblock_is_found(refusal, tmp_path, word, meant):
    (tmp_path / "a.eb").write_text(f"{EASYCONFIG}{word} = 1")
    assert f"unknown parameter {word!r}; the nearest valid one is {meant!r}" in refusal("check a.eb", 1)


@pytest.mark.parametrize("text", ["test_nn::TestNN.test_conv", "TestNN.test_cnov", "test_cnov", "testnn.test_conv"])
def test_rerun_names_the_nearest_test(refusal, tmp_path, text):
    tests = dict.fromkeys(["TestNN.test_conv", "TestNN.test_norm"], Result(Outcome.PASSED))
    with journal.Journal(tmp_path) as opened:
        opened.add(events.Replaced("test_n", [SuiteResult("test_n", status=Status.RAN, tests=tests)]))
    assert "the nearest valid one is 'test_n::TestNN.test_conv'" in refusal(f"rerun . {text}")


def test_a_rule_that_matches_nothing_gets_the_nearest_test_or_suite_if_one_is_near():
    def rule(suite, *tests):
        return Rule(Layer.SITE, "site", (suite,), "skip", "Why", tests)

    policy = Policy([rule("test_nn", "T.test_cnov"), rule("test_n"), rule("zzz")], ["test_nn"])
    policy.for_tests("test_nn", ["T.test_conv", "T.test_norm"])
    assert [remark.partition("valid one is ")[2] for remark in policy.dead_rules()] == [
        "'T.test_conv'",
        "'test_nn'",
        "",
    ]


def test_other_mistakes_take_one_line_too(refusal):
    assert "required: --out; see torchgate run --help" in refusal("run")
    assert "write --args=--verbose" in refusal("run --out x --args --verbose")
    assert "'--a\\x1b[2J'" in refusal("run --a\x1b[2J")


def test_what_only_looks_like_a_mistyped_option_is_accepted():
    parse = cli._parser().parse_args
    options = parse(["run", "--ou=x", "--args", "-k add", "--slurm-options=--mem=4G", "--seed", "-1"])
    assert (str(options.out), options.args, options.slurm_options, options.seed) == ("x", "-k add", "--mem=4G", "-1")
    assert parse(["rerun", "--", "x", "--odd"]).test == "--odd"


def test_a_name_with_one_wrong_letter_is_found_among_many_similar_ones():
    chance = random.Random(0)
    words = [["add", "conv2d", "softmax", "linalg_svd", "mul"], ["out", "view", "grad", "dtypes"], ["cpu", "cuda"]]
    names = [f"TestOps.test_{'_'.join(map(chance.choice, words))}_{chance.getrandbits(32):08x}" for _ in range(3000)]
    for name in chance.sample(names, 10):
        at = chance.randrange(len(name))
        assert nearest(f"{name[:at]}#{name[at + 1 :]}".upper(), names) == name
