"""torchgate upgrade, and what check says of an easyconfig's patches."""

import difflib
import re

import pytest
from torchgate import cli
from torchgate.config.rules.patches import Listed, listed
from torchgate.tools.upgrade import fit

from tests.support.harness import torchgate

LINES = "".join(f"line {number}\n" for number in range(40))
ADDED = LINES.replace("line 10\n", "line 10\nours\n")
SEGFAULT = "PyTorch-2.6.0_skip-test_segfault.patch"


def diff(name, old, new):
    ends = ["/dev/null" if text is None else f"{side}/{name}" for side, text in zip("ab", (old, new))]
    return "".join(difflib.unified_diff((old or "").splitlines(True), (new or "").splitlines(True), *ends))


@pytest.fixture
def fits(tmp_path):
    def fits(files, *diffs, **options):
        files = {"setup.py": "", **files}
        for name, text in ((name, text) for name, text in files.items() if text is not None):
            (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "tree" / name).write_text(text)
        for number, text in enumerate(diffs):
            (tmp_path / f"{number}.patch").write_text(f"Why.\n{text}")
        found = fit.of_all([Listed(f"{n}.patch", **options) for n in range(len(diffs))], tmp_path, tmp_path / "tree")
        kept = (path for path in (tmp_path / "tree").rglob("*") if path.is_file())
        assert {str(path.relative_to(tmp_path / "tree")): path.read_text() for path in kept}.items() <= files.items()
        return [each[1:] for each in found]

    return fits


@pytest.mark.parametrize(
    "content, expected",
    [
        (LINES, (fit.APPLIES, "")),
        (LINES.replace("line 8\n", "other\n"), (fit.APPLIES, "with fuzz in torch/a.py")),
        (ADDED, (fit.UPSTREAM, "")),
        (ADDED.replace("line 8\n", "other\n"), (fit.UPSTREAM, "the lines around the change are different")),
        ("rewritten\n", (fit.CONFLICTS, "torch/a.py at line 9")),
        (None, (fit.CONFLICTS, "torch/a.py does not exist")),
    ],
)
def test_a_patch_applies_is_upstream_or_conflicts(fits, content, expected):
    assert fits({"torch/a.py": content, "torch/b.py": ""}, diff("torch/a.py", LINES, ADDED)) == [expected]


def test_a_removal_whose_lines_were_only_changed_is_not_upstream(fits):
    changed = LINES.replace("line 10\n", "line ten\n")
    assert fits({"a": changed}, diff("a", LINES, LINES.replace("line 10\n", "")))[0][0] == fit.CONFLICTS


def test_a_conflict_says_how_much_is_upstream_and_leaves_nothing_for_later_patches(fits):
    half = diff("a", LINES, ADDED) + diff("d", LINES, ADDED) + diff("c", LINES, ADDED)
    assert fits({"a": ADDED, "d": LINES, "c": "x\n"}, half, diff("d", LINES, ADDED)) == [
        (fit.CONFLICTS, "a seems to be patched already; c at line 9; the tree has 1 of its 3 hunks already"),
        (fit.APPLIES, ""),
    ]


def test_a_hunk_that_only_fuzz_would_apply_a_second_time_conflicts_as_it_does_under_eb(fits):
    blank = LINES.replace("line 10\n", "\n")
    twice = diff("c", blank, blank.replace("\n\n", "\n\nours\n\n")) + diff("d", LINES, ADDED)
    ((state, detail),) = fits({"c": blank.replace("\n\n", "\n\nours\n\n"), "d": LINES}, twice)
    assert state == fit.CONFLICTS and detail.startswith("c seems to be patched already")


def test_a_patch_builds_on_the_earlier_ones(fits):
    steps = [None, "one\n", "two\n", None]
    assert fits({}, *(diff("new", *pair) for pair in zip(steps, steps[1:]))) == [(fit.APPLIES, "")] * 3


def test_a_new_file_that_the_tree_has_is_upstream_only_if_it_is_the_same(fits):
    found = fits({"a": "one\n", "d": "other\n"}, diff("a", None, "one\n"), diff("d", None, "one\n"))
    assert found == [(fit.UPSTREAM, ""), (fit.CONFLICTS, "d exists already")]


def test_nothing_is_guessed_of_files_that_a_partial_tree_lacks(fits):
    test, torch, gloo = (diff(name, LINES, ADDED) for name in ("test/a", "torch/a", "third_party/gloo/test/a"))
    files = {"setup.py": None, "test/a": LINES, "third_party/README": ""}
    assert fits(files, torch, gloo, test + torch, diff("test/gone", LINES, ADDED) + torch) == [
        (fit.UNKNOWN, "this tree is incomplete, and does not have torch"),
        (fit.UNKNOWN, "this tree is incomplete, and does not have third_party/gloo"),
        (fit.UNKNOWN, "this tree is incomplete, and does not have torch; the rest: applies"),
        (fit.CONFLICTS, "test/gone does not exist"),
    ]


def test_what_is_no_diff_of_the_tree_is_not_tried(fits):
    assert [state for state, _ in fits({}, "words\n", diff("../0.patch", "Why.\n", "x\n"))] == [fit.UNKNOWN] * 2


def test_a_level_and_a_folder_are_heeded(fits):
    assert [listed("x", each) for each in (("x", 2), ["x", "sub"], {"name": "x", "level": 0}, "x")] == [
        *(Listed("x", 2), Listed("x", folder="sub"), Listed("x", 0), Listed("x"))
    ]
    assert fits({"sub/a": LINES}, diff("extra/a", LINES, ADDED), level=2, folder="sub") == [(fit.APPLIES, "")]


def easyconfig(tree, **values):
    toolchain = {"name": "foss", "version": "2024a"}
    values = {"name": "PyTorch", "version": "2.3.0", "toolchain": toolchain, **values}
    (path := tree.folder / "old.eb").write_text("".join(f"{key} = {value!r}\n" for key, value in values.items()))
    return path


def sections(text, title):
    """The names under each state."""
    found = re.findall(rf"(?m)^{title}: (.*) \(\d+\)\n((?:  .*\n)*)", text)
    return {state: re.findall(r"(?m)^  (\S.*?)(?: \(.*)?$", body) for state, body in found}


def rule(suite, *tests, action="skip", **more):
    return {"suite": suite, **({"tests": tests} if tests else {}), "action": action, "reason": "r", **more}


@pytest.fixture
def patched(tree):
    tree.write("a.txt", LINES)
    (tree.folder / "good.patch").write_text(diff("test/a.txt", LINES, ADDED))
    (tree.folder / "bad.patch").write_text(diff("test/a.txt", "x\n", "y\n"))
    tree.add(test_1="pass")
    patches = ["good.patch", "bad.patch", "nowhere.patch", SEGFAULT]
    return easyconfig(tree, patches=patches, excluded_tests={"": ["test_a", "test_gone"]})


def test_without_a_build_it_goes_by_the_files(tree, patched, capsys):
    assert cli.main(["upgrade", str(patched), "--source", str(tree.root)]) == 1
    text = capsys.readouterr().out
    assert sections(text, "Patches") == {
        "conflicts": ["bad.patch", SEGFAULT],  # which was found among EasyBuild's own
        "cannot tell": ["nowhere.patch"],
        "applies": ["good.patch"],
    }
    assert "covered by a shipped rule: skip test_dataloader TestDataLoader.test_segfault" in text
    assert sections(text, "Excludes and rules") == {
        "names nothing": ["exclude test_gone"],
        "still names a suite": ["exclude test_a"],
    }
    cli.main(["upgrade", str(patched), "--source", str(tree.root), "--release", "3.0"])
    assert "covered: 0" in capsys.readouterr().out


def test_a_bare_name_is_found_along_the_robots_paths_with_its_patches(tree, patched, capsys, monkeypatch):
    monkeypatch.setenv("EASYBUILD_ROBOT_PATHS", str(patched.parent))
    monkeypatch.chdir(tree.root)
    assert cli.main(["upgrade", patched.name, "--source", "."]) == 1
    assert sections(capsys.readouterr().out, "Patches")["applies"] == ["good.patch"]


def test_check_finds_the_patches_that_eb_could_not_apply(tree, patched, capsys):
    assert cli.main(["check", str(patched), "--source", str(tree.root)]) == 1
    out, err = capsys.readouterr()
    assert re.findall(r"patches: (.*)", out) == [
        "bad.patch: conflicts: test/a.txt at line 1",
        f"{SEGFAULT}: conflicts: test/test_dataloader.py does not exist",
    ]
    assert "nowhere.patch: cannot tell" in err


def test_an_unknown_release_and_options_without_effect_are_refused(tree, capsys):
    command = ["upgrade", str(easyconfig(tree)), "--source", str(tree.root)]
    assert cli.main(command) == 0
    assert cli.main([*command, "--jobs", "1"]) == 2 and "need --python" in capsys.readouterr().err
    (tree.root / "version.txt").unlink()
    assert cli.main(command) == 2 and "--release" in capsys.readouterr().err


def test_with_a_build_only_what_is_hidden_runs_and_each_rule_is_judged(tree):
    bodies = {"good": "pass", "bad": "self.fail('still')", "shy": "self.skipTest('no MKL')", "free": "pass"}
    tree.add(**{f"test_{name}": f"count('{name}'); {body}" for name, body in bodies.items()})
    tree.add(name="test_whole", test_1="count('whole')")
    tree.add(name="test_broken", before="import nothing_of_the_kind")
    tree.add(name="test_free", test_1="count('free')")
    rules = [
        rule("test_a", "T.test_good", when={"pytorch": "==2.3.0"}),
        rule("test_a", "T.test_bad", action="xfail"),
        rule("test_a", "T.test_shy"),
        rule("test_a", "T.test_gone"),
        rule("test_a", "T.test_free", action="flaky"),
        rule("test_free", when={"accelerator": "rocm"}),
    ]
    path = easyconfig(tree, test_rules=rules, excluded_tests={"": ["test_whole", "test_broken"]}, max_failed_tests=0)
    options = ["--source", tree.root, "--python", tree.python, "--retries", 0, "--jobs", 1]
    done = torchgate("upgrade", path, *options, env={**tree.env, "TORCHGATE_BASELINE": "/nowhere"})
    assert sections(done.stdout, "Excludes and rules") == {
        "names nothing": ["skip test_a T.test_gone"],
        "no longer fails": ["exclude test_whole", "skip test_a T.test_good"],
        "still fails": ["exclude test_broken", "xfail test_a T.test_bad"],
        "cannot tell": ["skip test_a T.test_shy"],
        "still names a suite": ["flaky test_a T.test_free", "skip test_free, where accelerator = rocm"],
    }, done.stderr
    assert (done.returncode, set(tree.calls())) == (1, {"bad", "good", "shy", "whole"})
    assert "1 failed; T.test_bad: AssertionError: still" in done.stdout and "1 skipped; no MKL" in done.stdout
    assert not list(tree.folder.glob("cache/torchgate/timings*"))
