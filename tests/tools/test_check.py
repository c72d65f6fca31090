"""torchgate check and torchgate plan on easyconfigs, the stock ones among them."""

import json
import re

import pytest

from tests.support.eb import STOCK
from tests.support.harness import ROOT, torchgate

A100_PATCH = "PyTorch-1.11.1_skip-test_init_from_local_shards.patch"
OUR_A100_PATCH = "PyTorch-1.12.1_skip-init-from-local-shards-on-A100.patch"
LEAKY, LEAK_PATCH = "PyTorch-2.1.2-foss-2023a.eb", "PyTorch-2.1.2_skip-memory-leak-test.patch"
CUDA = STOCK / "PyTorch-1.12.1-foss-2022a-CUDA-11.7.0.eb"


def findings(*args, **options):
    done = torchgate("check", *args, **options)
    lines = done.stdout.splitlines()[:-1]
    assert done.returncode == bool(lines), done.stderr
    return lines


def plan(*args):
    return json.loads(torchgate("plan", "--json", *args).stdout)


def skips_a100_test(view):
    applied = [rule for rule in view["rules"] if rule["action"] == "skip" and not rule["depends_on"]]
    return any(test.endswith(".test_init_from_local_shards") for rule in applied for test in rule["tests"])


def test_the_mistakes_of_the_installed_stock_easyconfigs_are_found(tmp_path):
    """Each release has its own, so they are read from its files. One of each kind is added, for a release with none."""
    texts = {path.name: path.read_text() for path in sorted(STOCK.glob("*.eb"))}
    texts["PyTorch-2.1.2-blank.eb"] = texts[LEAKY] + "\nexcluded_tests[''] += [\n    'test_nn ',\n]\n"
    texts["PyTorch-2.1.2-lacking.eb"] = texts[LEAKY].replace(f"    '{LEAK_PATCH}',\n", "")
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    lines = findings(*texts, cwd=tmp_path)

    def said(words):
        return sorted(line.partition(":")[0] for line in lines if words in line)

    blanks = [name for name, text in texts.items() for _ in re.findall(r"(?m)^ +'[\w/]*test_\w+ ',", text)]
    lacking = [name for name, text in texts.items() if "-2.1.2-" in name and f"'{LEAK_PATCH}'," not in text]
    assert "PyTorch-2.1.2-blank.eb" in blanks and "PyTorch-2.1.2-lacking.eb" in lacking
    assert said("invalid suite name") == sorted(blanks)
    assert said(f"lacks {LEAK_PATCH}, which") == sorted(lacking)


def test_without_its_a100_patch_an_easyconfig_is_pointed_at_and_still_skips_the_test(tmp_path):
    lacking = tmp_path / CUDA.name
    lacking.write_text(CUDA.read_text().replace(f"    '{A100_PATCH}',\n", ""))
    assert [any(A100_PATCH in line for line in findings(path)) for path in (CUDA, lacking)] == [False, True]
    assert skips_a100_test(plan(lacking, "--assume", "gpu_arch=sm_80"))
    assert not skips_a100_test(plan(lacking, "--assume", "gpu_arch=sm_70"))
    cpu = plan(STOCK / "PyTorch-1.12.1-foss-2022a.eb")
    assert not skips_a100_test(cpu)
    assert [view["patches"] for view in (plan(lacking), plan(CUDA), cpu)] == [[OUR_A100_PATCH], [], []]


def test_the_plan_names_the_rule_and_its_layer():
    text = torchgate("plan", STOCK / "PyTorch-2.6.0-foss-2024a.eb").stdout
    assert "doctests*: Excluded as doctests (easyconfig: excluded_tests[''])" in text
    assert "(catalogue: " in text


def test_our_own_files_are_clean():
    ours = [*ROOT.glob("patches/*"), *ROOT.glob("easyconfigs/*.eb"), *ROOT.glob("easyblocks/**/catalogue/*")]
    assert findings(*ours) == []


def test_names_are_checked_against_a_tree_and_against_its_listed_tests(tree):
    tree.add(test_1="first_time('ran')")
    rule = '[[rule]]\nsuite = "{}"\ntests = ["{}"]\naction = "skip"\nreason = "r"\nwhen = {{ {} }}\n'.format
    cases = [("test_a", "T.test_1", 'accelerator = "rocm"'), ("test_aa", "T.*", ""), ("test_a", "T.test_2", "")]
    path = tree.rules("".join(rule(*case) for case in [*cases, ("test_old", "T.*", 'pytorch = "1.13"')]))
    assert findings(path) == []
    assert findings(path, "--source", tree.root) == [
        f"{path}, rule 2: unknown suite 'test_aa'; the nearest valid one is 'test_a'"
    ]
    listed = findings(path, "--source", tree.root, "--python", tree.python, env=tree.env)
    assert [line.split(" matched nothing")[0].split()[-1] for line in listed] == ["test_aa", "T.test_2"]
    assert not list(tree.state.iterdir())


def test_a_patch_that_lacks_a_header_or_does_not_apply_is_found(tree):
    tree.write("test_a.py", "one\n")
    diff = "--- a/test/test_a.py\n+++ b/test/test_a.py\n@@ -1 +1 @@\n-{}\n+two\n".format
    good, bare = tree.write("../good.patch", "Why.\n" + diff("one")), tree.write("../bare.patch", diff("other"))
    assert findings(good, bare, "--source", tree.root) == [
        f"{bare}: the patch has no header that says why it is needed",
        f"{bare}: the patch does not apply to {tree.root}",
    ]


def test_a_rule_that_cannot_hold_for_its_easyconfig_is_dead(tmp_path):
    path = tmp_path / "x.eb"
    rules = [{"suite": "test_a", "action": "skip", "reason": "r", "when": {"pytorch": ">=2"}}]
    path.write_text("\ufeff" + f"{CUDA.read_text()}\ntest_rules = {rules}\n".replace("\n", "\r\n"))
    assert findings(path) == [
        f"{path}: test_rules, entry 1: the rule never applies, because it is not for PyTorch 1.12.1"
    ]


def test_a_missing_file_is_called_that(tmp_path):
    done = torchgate("check", tmp_path / "x.eb")
    assert done.returncode == 2 and f"there is no {tmp_path}/x.eb" in done.stderr


def test_a_file_that_is_no_easyconfig_is_a_finding(tmp_path):
    for text in ("name = ", "name = 'x'", "1 / 0"):
        (tmp_path / "x.eb").write_text(text)
        assert len(findings(tmp_path / "x.eb")) == 1


@pytest.mark.parametrize(
    "line, says",
    [
        ("test_timout = 3", "nearest valid one is 'test_timeout'"),
        ("patches = [()]", "out of range"),
        ("skip_patches = [{'name': 'x', 'when': {'pytorch': '>=2.7,<2.1'}}]", "no version matches"),
        ("skip_patches = [{'name': 'x', 'when': {'pytorch': ','}}]", "not a version range"),
    ],
)
def test_a_mistake_in_an_easyconfig_is_a_finding(tmp_path, line, says):
    (tmp_path / "a.eb").write_text(f"{CUDA.read_text()}\n{line}\n")
    assert says in findings(tmp_path / "a.eb")[0]


@pytest.mark.parametrize("accelerator, dead", [("rocm", "T.test_3"), ("cpu", "Gpu.test_2, T.test_3")])
def test_a_test_that_only_another_machine_lists_is_not_dead(tree, accelerator, dead):
    tree.add("class Gpu(object):\n    def test_2(self): pass", test_1="pass")
    rule = 'suite = "test_a", tests = ["Gpu.test_2", "T.test_3"], action = "skip", reason = "r"'
    path = tree.rules(f'rule = [{{ {rule}, when = {{ accelerator = "{accelerator}" }} }}]')
    (line,) = findings(path, "--source", tree.root, "--python", tree.python, env=tree.env)
    assert f": {dead} matched nothing" in line
