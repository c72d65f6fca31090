"""``make gpu``: on a real GPU, the paths that are otherwise tested only on stand-ins.

TORCH_PYTHON has the PyTorch to use. Without a GPU the first check fails, those that make sense on the CPU run
there, and the rest is skipped. Everything that is printed here goes into the report.
"""

import json
import os
import platform
import subprocess
from pathlib import Path

import pytest
from torchgate.kinds.pytorch import NO_GPU_VARIANTS
from torchgate.worker import gpus

from tests.support.devices import check_parted_run
from tests.support.harness import Tree, smoke

PYTHON = os.path.abspath(os.environ["TORCH_PYTHON"])
COMPUTES = "assert (torch.ones(64, 64, device=DEVICE) @ torch.ones(64, 64, device=DEVICE)).sum().item() == 64**3"
WAS_FORKED = "WAS_FORKED = 'torch' in sys.modules"


@pytest.fixture
def tree(tmp_path, facts):
    """Its suites compute on DEVICE."""
    tree = Tree(tmp_path, "pytest", PYTHON)
    tree.device = f"DEVICE = {'cuda' if facts['gpus'] else 'cpu'!r}\n"
    yield tree
    for path in sorted([*tmp_path.glob("out*/summary.txt"), *tmp_path.glob("out*/logs/*.log")]):
        print(f"--- {path.relative_to(tmp_path)}\n{path.read_text(errors='replace')[-3000:]}")
    assert not tree.survivors()


def test_pytorch_finds_the_gpus_that_the_vendors_program_lists(facts):
    print(platform.platform(), json.dumps(facts, indent=1), sep="\n")
    for path in filter(Path.exists, map(Path, ["/proc/driver/nvidia/version", "/sys/module/amdgpu/version"])):
        print(path.read_text())
    assert facts["gpus"], "PyTorch sees no GPU here, so this report says nothing about one"
    listed = gpus.listed_by_vendor(facts["accelerator"]).gpus
    assert (len(listed), sorted({gpu["arch"] for gpu in listed})) == (facts["gpus"], facts["gpu_arch"])


def test_hidden_gpus_are_not_counted(tree):
    assert tree.plan(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="")["facts"]["gpus"] == 0


def test_forked_workers_compute(tree):
    for name in ("test_a", "test_b", "test_indivisible"):
        tree.add(tree.device, name, before=WAS_FORKED, test_1=f"assert WAS_FORKED\n{COMPUTES}")
    run = tree.run()
    assert run.tally() == run.tally("test_b") == run.tally("test_indivisible") == {"passed": 1}
    assert not [note for note in run.notes if "fork server" in note or "new interpreter" in note]


def test_a_suite_that_has_only_asked_for_a_gpu_is_not_forked_again(tree, needs):
    needs()
    tree.add(f"{tree.device}torch.cuda.is_available()", "test_indivisible", test_1="os.abort()", test_2=COMPUTES)
    run = tree.run("--retries", 1)
    assert run.outcomes("test_indivisible") == {"T.test_1": "crashed", "T.test_2": "passed"}
    assert [note for note in run.notes if "the imports open a GPU" in note]


def test_an_error_on_the_device_has_no_victims(tree):
    out_of_range = "torch.ones(1, device=DEVICE)[torch.tensor([9], device=DEVICE)].item()"
    tree.add(tree.device, test_1=out_of_range, test_2=COMPUTES, test_3=COMPUTES)
    run = tree.run("--retries", 0)
    assert (run.json["failed"], list(run.outcomes().values())[1:]) == (1, ["passed", "passed"])


def test_a_kernel_that_hangs_costs_one_test(tree, facts):
    hangs = "torch.cuda._sleep(1 << 39); torch.cuda.synchronize()" if facts["gpus"] else "time.sleep(999)"
    tree.add(tree.device, test_1=hangs, test_2=COMPUTES)
    rule = 'rule = [{suite = "test_a", tests = "T.test_1", action = "timeout", timeout = 10, reason = "Hangs"}]'
    assert list(tree.run("--retries", 0, "--rules", tree.rules(rule)).outcomes().values()) == ["timeout", "passed"]


def test_a_worker_keeps_to_its_share_of_the_memory_and_is_retried_with_all_of_it(tree, needs):
    needs(accelerator="cuda")
    most = "torch.empty(int(0.6 * torch.cuda.mem_get_info()[1]), dtype=torch.uint8, device='cuda')"
    tree.add(before=WAS_FORKED, test_1=f"count(str(WAS_FORKED))\n{most}")
    assert (tree.run().tally(), tree.calls()) == ({"flaky": 1}, ["False", "True"])


def test_workers_get_different_gpus_and_a_distributed_suite_gets_all(tree, facts, needs):
    needs(2)
    own = "count(str(torch.cuda.get_device_properties(0).uuid))"
    meet = "while len((STATE / 'calls').read_text().split()) < 2: time.sleep(0.1)"
    for name in ("test_a", "test_b"):
        tree.add(name=name, test_1=f"{own}\n{meet}")
    tree.add(name="distributed/test_c", test_1=f"assert torch.cuda.device_count() == {facts['gpus']}")
    assert (tree.run("--test-timeout", 90).code, len(set(tree.calls()))) == (0, 2)


def test_forked_ranks_reduce_over_nccl(tree, needs):
    needs(2)
    ranks = """
        import torch.distributed as dist
        from torch.testing._internal.common_distributed import MultiProcessTestCase
        class T(MultiProcessTestCase):
            world_size = 2
            def setUp(self):
                super().setUp()
                self._spawn_processes()
            def test_1(self):
                assert "--rank-server" in Path("/proc/self/cmdline").read_text()
                dist.init_process_group("nccl", store=dist.FileStore(self.file_name, 2), rank=self.rank, world_size=2)
                dist.all_reduce(ones := torch.ones(4, device=self.rank))
                assert ones.tolist() == [2] * 4
                dist.destroy_process_group()
    """
    tree.add(ranks, "distributed/test_b")
    assert tree.run("--suite", "distributed/*").tally("distributed/test_b") == {"passed": 1}


def test_tests_for_the_cpu_hold_no_share_of_a_gpu_and_keep_their_outcomes(tree, needs):
    needs()
    check_parted_run(tree)


def test_rules_know_the_gpu(tree, facts, needs):
    needs()
    when = f"gpu_arch = {json.dumps(facts['gpu_arch'])}, gpu_model = {json.dumps(facts['gpu_model'])}"
    rules = f"""rule = [
        {{suite = "test_a", when = {{{when}}}, action = "skip", reason = "This GPU"}},
        {{suite = "test_b", action = "gpus", gpus = {facts["gpus"] + 1}, reason = "Too few"}},
        {{suite = "test_c", action = "gpus", gpus = {facts["gpus"]}, reason = "Enough"}},
    ]"""
    for name in "abc":
        tree.add(name=f"test_{name}", test_1="pass")
    suites = tree.plan("--rules", tree.rules(rules))["suites"]
    assert [suite["status"] for suite in suites] == ["excluded", "excluded", "selected"]


def test_device_generic_tests_reach_the_gpu_only_without_sandcastle(tree, facts):
    generic = """
        from torch.testing._internal.common_device_type import instantiate_device_type_tests
        class T(TestCase):
            def test_1(self, device):
                self.assertEqual(torch.ones(2, device=device).sum().item(), 2)
        instantiate_device_type_tests(T, globals())
    """
    tree.add(generic)
    stock, both = tree.run(SANDCASTLE="1"), tree.run()
    assert (stock.outcomes(), NO_GPU_VARIANTS in stock.notes) == ({"TCPU.test_1_cpu": "passed"}, bool(facts["gpus"]))
    assert both.tally() == {"passed": 2 if facts["gpus"] else 1}


def test_a_pytest_project_computes(tree):
    project = tree.folder / "project"
    project.mkdir()
    (project / "test_a.py").write_text(f"import torch\n{tree.device}def test_1():\n    {COMPUTES}\n")
    assert tree.run("--kind", "pytest", "--source", project).tally() == {"passed": 1}


def test_the_smoke_checks_pass(tree):
    code, checks = smoke(PYTHON, env=tree.env)
    print(*(f"{name}: {state} {detail}" for name, (state, detail) in checks.items()), sep="\n")
    assert code == 0


def test_importing_torch_and_nothing_more_opens_no_gpu():
    """For the report: which files of the driver are open after each step, should the fork server be refused."""
    files = "[os.path.realpath(f'/proc/self/fd/{fd}') for fd in os.listdir('/proc/self/fd')]"
    show = f"print([name for name in {files} if name.startswith(('/dev/nvidia', '/dev/kfd', '/dev/dri', '/dev/dxg'))])"
    steps = ["import os, torch", "import torch._dynamo", "torch.cuda.device_count()", "torch.cuda.is_available()"]
    said = subprocess.check_output([PYTHON, "-c", "\n".join(f"{step}; {show}" for step in steps)], text=True)
    print(*zip(steps, said.splitlines()), sep="\n")
    assert said.splitlines()[:2] == ["[]", "[]"]
