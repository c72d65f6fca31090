"""That each shortcut takes hold on the real releases, and changes no outcome there."""

import pytest

from tests.support.harness import Tree

RANKS = """
import random, numpy
from torch.testing._internal import common_utils
from torch.testing._internal.common_distributed import MultiProcessTestCase

class Ranks(MultiProcessTestCase):
    world_size = 2
    def setUp(self):
        super().setUp()
        self._spawn_processes()
    def test_ranks(self):
        from torch.distributed.nn.jit import instantiator
        folder, dist = instantiator.INSTANTIATED_TEMPLATE_DIR_PATH, torch.distributed
        assert os.path.isdir(folder) and folder in sys.path
        count(f"seed={torch.initial_seed()}")
        count(f"forked={'--rank-server' in Path('/proc/self/cmdline').read_text()}")
        dist.init_process_group("gloo", store=dist.FileStore(self.file_name, 2), rank=self.rank, world_size=2)
        both = [None, None]
        dist.all_gather_object(both, (folder, random.random(), numpy.random.rand()))
        assert all(one != other for one, other in zip(*both)), both
    def test_one_rank_fails(self):
        assert self.rank == 0
"""
SAMPLES = """
from torch.testing._internal.common_methods_invocations import op_db
add = next(op for op in op_db if op.name == "add")
count(f"inputs={sum(float(each.input.sum()) for each in add.sample_inputs('cpu', torch.float64))}")
count(f"found={common_utils.extract_test_fn().__name__}")
count(f"cheap={common_utils.extract_test_fn.__globals__ is not vars(common_utils)}")
"""
KERNELS = """
from torch._inductor.utils import fresh_inductor_cache
x = torch.randn(100)
for function in (torch.sin, torch.cos, torch.tanh, torch.sin):
    with fresh_inductor_cache():
        torch._dynamo.reset()
        self.assertEqual(torch.compile(lambda x: function(x) + 1)(x), function(x) + 1)
shared = Path(tempfile.gettempdir()).with_name("shortcuts")
count(f"precompiled={len(list(shared.glob('*/*.gch')))}")
count(f"shared={any(shared.glob('kernels/*')) and any(shared.glob('probes/*'))}")
"""


@pytest.mark.parametrize("version", ["2.6.0", "2.7.1", "2.8.0"])
def test_the_shortcuts_take_hold_and_tests_see_the_same(release, tmp_path, version):
    tree = Tree(tmp_path, "pytest", python=release(version).python)
    tree.env["CONDA_PREFIX"] = str(release(version).tree.with_name("env"))  # for the inductor of conda's builds
    tree.add(RANKS, test_samples=SAMPLES, test_kernels=KERNELS)
    expected = {"Ranks.test_one_rank_fails": "error", "Ranks.test_ranks": "passed"}
    expected |= {"T.test_kernels": "passed", "T.test_samples": "passed"}
    assert tree.run("--retries", 1).outcomes() == expected
    taken = set(tree.calls())
    assert tree.run("--retries", 0).outcomes() == expected
    plain = set(tree.calls())
    assert taken - plain == {"forked=True", "cheap=True", "precompiled=1", "shared=True"}
    assert plain - taken == {"forked=False", "cheap=False", "precompiled=0", "shared=False"}


SPAWNS = """
from torch.testing._internal.common_distributed import MultiProcContinousTest

class Ranks(MultiProcContinousTest):
    @classmethod
    def backend_str(cls):
        return "gloo"
    def test_all_reduce(self):
        torch.distributed.all_reduce(total := torch.tensor([self.rank + 1]))
        assert total.item() == 3
    def test_one_rank_fails(self):
        assert self.rank == 0
"""


def test_ranks_that_the_main_block_spawns_are_counted_test_by_test(release, tmp_path):
    tree = Tree(tmp_path, "pytest", python=release("2.6.0").python)
    file = "tempfile.NamedTemporaryFile(delete=False).name"
    tree.add(SPAWNS, main=f"torch.multiprocessing.spawn(Ranks.run_rank, nprocs=2, args=(2, {file}))")
    assert tree.run("--retries", 0).outcomes() == {
        "Ranks.test_all_reduce": "passed",
        "Ranks.test_one_rank_fails": "failed",
    }


def test_a_class_that_only_patches_settings_is_split(release, tmp_path):
    tree = Tree(tmp_path, "pytest", python=release("2.6.0").python)
    tests = {f"test_{number}": "time.sleep(1); count(str(os.getpid()))" for number in range(10)}
    tree.add("from torch._inductor.test_case import TestCase", **tests)
    assert tree.run().tally() == {"passed": 10} and len(set(tree.calls())) > 1
