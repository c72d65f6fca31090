"""Files of tests for pytest and unittest. A trait adds tests or fixtures to a draft, and may say which it chose."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from textwrap import indent

HEAD = """\
import atexit, json, os, shutil, signal, sys, time, unittest
from pathlib import Path
{imports}
STATE, CALM, MARKS = Path(os.environ["STATE"]), "CALM" in os.environ, []
def is_mended():
    import generated_package
    files = [Path(__file__).with_name("mended.txt"), Path(shutil.which("generated-program"))]
    return "MENDED" in os.environ or generated_package.MENDED or any("True" in file.read_text() for file in files)
def fail(kind=AssertionError):
    if not is_mended():
        raise kind("a generated failure")
def pause():
    time.sleep(float(os.environ.get("PAUSE", 0)))
def take(mark):
    return mark in MARKS and not MARKS.remove(mark)
def spoilt(mark):
    return mark in MARKS and not CALM
def methods(prefix, function, cases):
    return {{prefix + name: (lambda case: lambda self: function(self, case))(case) for name, case in cases}}
def interrupt():
    ticket = STATE / "{name}.stop"
    if ticket.exists():
        number = int(ticket.read_text())
        ticket.unlink()
        os.kill(int((STATE / "pid").read_text()), number)
        time.sleep(600)
"""
RAISES = ["fail()", "fail(RuntimeError)"]
DEATHS = ["signal.raise_signal(signal.SIGSEGV)", "os.abort()", "os._exit(0)", "os._exit(1)"]
BAD_EXITS = ["os._exit, 3", "os.abort"]
ODD_IDS = [
    [" (1, 2)", " (3, 4)", " [5]"],
    [" at 0x7f00aa11bb22", " at 0x7f00aa11bb33", " at 0x...#2"],
    ["a::b", "a.b", "a/b.py::c"],
    ["a] PASSED [b", "a - b", "a ... ok"],
    ["é", "<&>'\"", "a  b", "a b"],
]
XUNIT = {"function": "", "class": "Class", "module": "Module"}


@dataclass
class Test:
    body: str
    decorators: list = field(default_factory=list)
    cases: str = ""  # an expression for pairs of an id and a value, which the body gets as `case`


@dataclass
class Group:
    tests: list
    hooks: dict = field(default_factory=lambda: defaultdict(list))  # by the name of unittest's method


class Draft:
    def __init__(self, rng, name, kind):
        self.rng, self.name, self.kind = rng, name, kind
        self.has_pytest = kind != "pytorch-unittest"
        self.native = self.has_pytest and rng.random() < 0.6  # written for pytest, and not with TestCase
        self.groups = [Group([Test("pause()") for _ in range(rng.randint(1, 2))]) for _ in range(rng.randint(1, 3))]
        self.top, self.bottom, self.hooks = [], [], defaultdict(list)
        self.marks = itertools.count()
        self.depends_on_order = False

    def add(self, *tests, group=None):
        """Put tests at random places in one class, in this order."""
        members, place = (group or self.rng.choice(self.groups)).tests, -1
        for test in tests:
            place = self.rng.randint(place + 1, len(members))
            members.insert(place, Test(test) if isinstance(test, str) else test)

    def scope(self):
        return self.rng.choice([*XUNIT, "class", "module", *["package", "session"] * self.native])

    def fixture(self, scope, group, setup="pass", teardown="pass", user=None):
        if not self.native:
            hooks = self.hooks if scope == "module" else group.hooks
            cleanup = {"function": "self.addCleanup", "class": "cls.addClassCleanup"}.get(scope)
            hooks[f"setUp{XUNIT[scope]}"].append(setup)
            if cleanup and self.rng.random() < 0.3:
                hooks[f"setUp{XUNIT[scope]}"].append(f"{cleanup}(exec, {teardown!r}, globals())")
            else:
                hooks[f"tearDown{XUNIT[scope]}"].append(teardown)
            return
        name, options = f"fixture_{next(self.marks)}", self.rng.choice(["", "", ", params=[1, 2]", ", autouse=True"])
        function = _block(f"def {name}():", setup, "yield", teardown)
        self.top.append(f"@pytest.fixture(scope={scope!r}{options})\n{function}")
        for test in [test for each in self.groups for test in each.tests]:
            if test is (user or group.tests[0]) or self.rng.random() < 0.5:
                test.decorators.append(f"pytest.mark.usefixtures({name!r})")

    def files(self):
        in_tree = self.kind != "pytest"
        imports = ["import pytest"] * self.has_pytest
        imports += ["import torch", "from torch.testing._internal.common_utils import run_tests"] * in_tree
        parts = [HEAD.format(name=self.name, imports="\n".join(imports)), *self.top]
        parts += [_block(f"def {name}():", *lines) for name, lines in self.hooks.items()]
        parts += [self._group(number, group) for number, group in enumerate(self.groups)]
        parts += [*self.bottom, *['if __name__ == "__main__":\n    run_tests()'] * in_tree]
        return {f"{self.name}.py": "\n".join(parts) + "\n"}

    def _group(self, number, group):
        if self.native and number == 1:
            return "\n".join(self._test(f"{place:02}", test, []) for place, test in enumerate(group.tests))
        hooks = [
            _block(f"@classmethod\ndef {name}(cls):" if name.endswith("Class") else f"def {name}(self):", *lines)
            for name, lines in group.hooks.items()
        ]
        tests = [self._test(f"{place:02}", test, ["self"]) for place, test in enumerate(group.tests)]
        return _block(f"class Test{number}{'' if self.native else '(unittest.TestCase)'}:", *hooks, *tests)

    def _test(self, number, test, parameters):
        parameters = ", ".join(parameters + ["case"] * bool(test.cases) + ["subtests"] * ("subtests." in test.body))
        head = "".join(f"@{each}\n" for each in test.decorators)
        if test.cases and not self.native:
            function = _block(f"def _{number}({parameters}):", test.body)
            return f"{function}\nlocals().update(methods('test_{number}', _{number}, {test.cases}))"
        if test.cases:
            head += f"@pytest.mark.parametrize('case', [pytest.param(case, id=id) for id, case in {test.cases}])\n"
        return _block(f"{head}def test_{number}({parameters}):", test.body)


def _block(head, *lines):
    return head + "\n" + indent("\n".join(lines), "    ")


def _subtests(draft, body):
    context = "subtests.test(n=n)" if draft.native else "self.subTest(n=n)"
    draft.add(_block("for n in range(3):", _block(f"with {context}:", body)))


def _odd_ids(draft, fails):
    ids = draft.rng.choice(ODD_IDS)
    failing = draft.rng.sample(ids, draft.rng.randint(1, len(ids))) if fails else []
    draft.add(Test("assert case", cases=repr([(each, each not in failing) for each in ids])))
    return repr(ids[0])


def _set(draft, body):
    draft.add(Test(body, cases="[(f'_{n}', each) for n, each in enumerate(set('abcdef'))]"))


def _fork(draft, child):
    draft.add(f"pid = os.fork()\nif pid == 0:\n    {child}\n    os._exit(0)\nassert os.waitpid(pid, 0)[1] == 0")


def _xfail(draft, body):
    draft.add(Test(body, ["pytest.mark.xfail(strict=True)" if draft.native else "unittest.expectedFailure"]))


def _namesakes(draft, body):
    for where, code in (("A", "pass"), ("B", body)):
        cls = _block("class TestSame(unittest.TestCase):", _block("def test_same(self):", code))
        draft.bottom.append(_block(f"def make_{where}():", cls, "return TestSame") + f"\nTest{where} = make_{where}()")


def interruption(draft):
    draft.add("interrupt()", group=draft.groups[-1])


def sound_fixture(draft):
    scope = draft.scope()
    draft.fixture(scope, draft.rng.choice(draft.groups))
    return scope


def skip(draft):
    decorator = "pytest.mark.skip(reason='no')" if draft.native else "unittest.skip('no')"
    draft.add(draft.rng.choice([Test("fail()", [decorator]), "fail(unittest.SkipTest)"]))


def xfail(draft):
    _xfail(draft, "fail()")


def passing_subtests(draft):
    _subtests(draft, "pass")


def odd_ids(draft):
    if draft.rng.random() < 0.15:
        draft.add(Test("pass", cases="[(letter * 300_000, 0) for letter in 'abcd']"))
        return "of 300 kB"
    return _odd_ids(draft, fails=False)


def namesakes(draft):
    _namesakes(draft, "pass")


def cases_from_set(draft):
    _set(draft, "pass")


def sound_child(draft):
    _fork(draft, "pass")


def harmless_exit_handler(draft):
    draft.add(f"atexit.register({draft.rng.choice(['print', 'fail'])})")


def meddling(draft):
    code = draft.rng.choice(
        [
            "json.loads = lambda *args, **options: {}",
            "os.getpid = lambda: 2**30",  # no process has it
            "sys.stdout = None",
            "os.chdir(STATE)",
            "os.write(1, b'\\xff and no end of line')",
        ]
    )
    draft.add(code, "pass", "pass")
    return repr(code)


def needs_earlier_test(draft):
    """PyTorch's suites may be split, so only other projects can rely on this."""
    if draft.kind != "pytest":
        return "(left out)"
    mark, draft.depends_on_order = next(draft.marks), True
    draft.add(f"MARKS.append({mark})", f"assert {mark} in MARKS or CALM")


def spoilt_by_earlier_test(draft):
    mark, draft.depends_on_order = next(draft.marks), True
    draft.add(f"MARKS.append({mark})", *[f"assert not spoilt({mark})"] * draft.rng.randint(1, 2))


def failure(draft):
    code = draft.rng.choice([*RAISES, "sys.exit(0)", "sys.exit(1)"])
    draft.add(code)
    return code


def death(draft):
    code = draft.rng.choice([*DEATHS, "fail(KeyboardInterrupt)", *["pytest.exit('enough', 0)"] * draft.has_pytest])
    draft.add(code)
    return code


def death_on_nth_call(draft):
    """Only a process that runs enough of these tests dies, so a suite that is split may not."""
    mark, calls, code = next(draft.marks), draft.rng.randint(2, 4), draft.rng.choice(DEATHS)
    draft.add(*[f"MARKS.append({mark})\nif MARKS.count({mark}) % {calls} == 0: {code}"] * (calls + 1))
    return f"{calls} {code}"


def bad_fixture(draft):
    scope, phase = draft.scope(), draft.rng.choice(["setup", "teardown"])
    code = draft.rng.choice(RAISES * 3 + DEATHS)
    draft.fixture(scope, draft.rng.choice(draft.groups), **{phase: code})
    return f"{scope} {phase} {code}"


def teardown_finds_leak(draft):
    """The test that leaks is one of those that share the fixture, so this is not a matter of order."""
    mark, scope, group = next(draft.marks), draft.scope(), draft.rng.choice(draft.groups)
    leak, code = Test(f"MARKS.append({mark})"), draft.rng.choice(RAISES * 4 + DEATHS)
    draft.add(leak, "pass", group=group)
    draft.fixture(scope, group, teardown=f"if take({mark}): {code}", user=leak)
    return f"{scope} {code}"


def setup_spoilt_by_earlier_test(draft):
    mark, scope, draft.depends_on_order = next(draft.marks), draft.rng.choice(["function", "class"]), True
    draft.add(f"MARKS.append({mark})", group=draft.groups[0])
    draft.fixture(scope, draft.groups[-1], setup=f"assert not spoilt({mark})")
    return scope


def skips_after_failure(draft):
    """As PyTorch's MultiProcContinuousTest does."""
    mark, draft.depends_on_order = next(draft.marks), True
    skips = f"if spoilt({mark}): raise unittest.SkipTest('Previous test failed, skipping this one')\n"
    draft.add(*[f"{skips * (draft.kind != 'pytest')}MARKS.append({mark})\nfail()"] * 3)


def failing_subtests(draft):
    _subtests(draft, draft.rng.choice(["assert n != 1", "assert n == 1"]))


def unexpected_success(draft):
    _xfail(draft, "pass")


def failing_odd_ids(draft):
    return _odd_ids(draft, fails=True)


def failing_namesake(draft):
    _namesakes(draft, "fail()")


def failing_case_from_set(draft):
    _set(draft, "assert case != 'c'")


def failing_child(draft):
    code = draft.rng.choice(["fail()", "sys.exit(1)", "os._exit(1)", "os.abort()"])
    _fork(draft, code)
    return code


def bad_exit(draft):
    code, where = f"atexit.register({draft.rng.choice(BAD_EXITS)})", draft.rng.choice(["test", "test", "import"])
    (draft.add if where == "test" else draft.top.append)(code)
    return f"from {where}"


def bad_import(draft):
    code = draft.rng.choice(["fail(ImportError)", "os.abort()", "sys.exit(3)", "no tests"])
    if code == "no tests":
        draft.top.append("atexit.register(os._exit, 3)")
        draft.bottom.append(
            "for name in [name for name in dir() if name.lower().startswith('test')]: del globals()[name]"
        )
    else:
        draft.top.append(code)
    return code


HARMLESS = [sound_fixture, sound_fixture, skip, xfail, passing_subtests, odd_ids, namesakes, cases_from_set]
HARMLESS += [sound_child, harmless_exit_handler, meddling, needs_earlier_test, spoilt_by_earlier_test]
FAULTS = [failure, death, death_on_nth_call, *[bad_fixture] * 2, *[teardown_finds_leak] * 3, skips_after_failure]
FAULTS += [setup_spoilt_by_earlier_test, failing_subtests, unexpected_success, failing_odd_ids, failing_namesake]
FAULTS += [failing_case_from_set, failing_child, bad_exit, bad_import]
