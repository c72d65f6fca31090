"""Each shortcut saves the work that it is meant to save. A release that it no longer fits fails here."""

import re

from torchgate.worker.pytorch.patches import SHORTCUTS

HELPERS = '''
from unittest import mock
from torch.testing._internal import common_utils
from torch.testing._internal.common_distributed import MultiProcessTestCase

STARTED = []
sys.addaudithook(lambda event, args: event == "subprocess.Popen" and STARTED.append(" ".join(map(str, args[1]))))

def shared():
    return Path(tempfile.gettempdir()).with_name("shortcuts")

def started_by(action):
    """The commands that it starts when inductor's caches are empty."""
    from torch._inductor.utils import fresh_inductor_cache
    with fresh_inductor_cache():
        torch._dynamo.reset()
        STARTED.clear()
        action()
    return list(STARTED)

def compilations(function):
    """The commands that build its kernel. The vector instructions are switched off, which saves their probes."""
    x = torch.randn(100)
    def compute():
        with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):
            torch.testing.assert_close(torch.compile(lambda x: function(x) + 1)(x), function(x) + 1)
    return [command for command in started_by(compute) if ".cpp " in command and " -shared " in command]

class Ranks(MultiProcessTestCase):
    world_size = 2
    def setUp(self):
        super().setUp()
        self._spawn_processes()
    def test_forked_ranks(self):
        assert "--rank-server" in Path("/proc/self/cmdline").read_text()

class NoRanks(Ranks):
    world_size = 0
'''
CHECKS = {
    "test lookup": """
        from torch.testing._internal.common_dtype import floating_types
        from torch.testing._internal.opinfo.core import OpInfo, SampleInput
        op = OpInfo("sin", dtypes=floating_types(), sample_inputs_func=lambda *_, **__: [SampleInput(torch.ones(1))])
        with mock.patch("inspect.getframeinfo", side_effect=AssertionError) as slow:
            assert len(list(op.sample_inputs("cpu", torch.float32))) == 1
            assert common_utils.extract_test_fn().__name__ == "test_test_lookup"
        assert not slow.called
    """,
    "seeding": """
        import traceback
        with mock.patch("traceback.extract_stack", wraps=traceback.extract_stack) as slow:
            torch.manual_seed(1)
        assert not slow.called
    """,
    "fake modes": """
        from torch._subclasses.fake_tensor import FakeTensorMode
        assert "left out by a shortcut" in FakeTensorMode().stack
    """,
    "shared kernels": """
        assert compilations(torch.sin)
        assert not compilations(torch.sin)
    """,
    "shared probes": """
        from torch._inductor.cpu_vec_isa import supported_vec_isa_list, VecAVX2
        isa = next(each for each in supported_vec_isa_list if type(each) is VecAVX2)
        def loads():
            commands = started_by(lambda: self.assertTrue(isa.check_build('extern "C" void nothing() {}')))
            return sum("LoadLibrary" in command for command in commands)
        assert (loads(), loads()) == (1, 0)
    """,
    # A compiler that takes the precompiled header does not read its text.
    "precompiled headers": """
        for function in (torch.cos, torch.tanh, torch.exp):
            compilations(function)
        (compiled,) = shared().glob("precompiled/*.gch")
        compiled.with_suffix("").write_text("#error")
        (command,) = compilations(torch.abs)
        assert f"-include {compiled.with_suffix('')}" in command
    """,
    "shared headers": """
        (command,) = compilations(torch.cos)
        assert any(f"-include {each.with_suffix('')}" in command for each in shared().glob("headers/**/*.gch"))
    """,
}
# Inductor has had precompiled headers of its own since 2.8.
NOT_FOR = {"2.6.0": "shared headers", "newest": "precompiled headers"}


def add_checks(tree, version):
    """Returns the names of the shortcuts that this release should have."""
    checks = {name: code for name, code in CHECKS.items() if name != NOT_FOR[version]}
    tree.add(HELPERS, "test_indivisible", **{f"test_{name.replace(' ', '_')}": code for name, code in checks.items()})
    return {*checks, "forked ranks"}


def test_each_shortcut_takes_effect(tree, version):
    names = add_checks(tree, version)
    assert {*names, NOT_FOR[version]} == {each.name for each in SHORTCUTS}
    run = tree.run("--retries", 1)
    tests = run.tests("test_indivisible")
    assert "world size is 0" in tests.pop("NoRanks.test_forked_ranks")["message"]
    assert {name: test.get("message") for name, test in tests.items() if test["outcome"] != "passed"} == {}
    assert len(tests) == len(names)
    assert not [note for note in run.notes if "does not fit" in note]
    log = (run.out / run.suite("test_indivisible")["log"]).read_text()
    assert set(re.search(r"\[torchgate: shortcuts: (.*)\]", log)[1].split(", ")) == names
