"""PyTorch's own tests: how each suite is started, going by what run_test.py says of it, and what it needs."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from torchgate.config.host import Facts
from torchgate.config.rules import slow
from torchgate.config.rules.conditions import release
from torchgate.config.rules.excludes import DisabledTests
from torchgate.config.rules.policy import RuleFor
from torchgate.config.settings import Settings
from torchgate.kinds import distributed, kernels, run_test_options, topics
from torchgate.kinds.environment import checks_leaks, gpu_shares, with_enough_threads
from torchgate.kinds.kind import Kind, Project, Timings, on_gpu_node
from torchgate.model.operators import is_cpu_variant, names_no_gpu
from torchgate.runner.model import Launch, Suite, with_urgency
from torchgate.runner.schedule import GPU_SHARES, Need
from torchgate.runner.workers import OWN_VARIABLES
from torchgate.store.fingerprint import Inputs
from torchgate.store.timings import Timing
from torchgate.util.errors import UsageError
from torchgate.worker.kernel_faults import KERNELS
from torchgate.worker.protocol import Command, Suites, Table

GB = 1 << 30
_BUILDS_IN_TREE = re.compile(r"""["']setup\.py["']|install_cpp_extension""")
_HAS_VARIANTS = re.compile(r"instantiate_device_type_tests|copy_tests")
_REPORT_NAME = "TEST_REPORT_SOURCE_OVERRIDE"  # it only names the folder of PyTorch's own XML report
NEWEST = "2.9.1"  # that the catalogue covers
NO_GPU_VARIANTS = (
    "SANDCASTLE=1 is set, so PyTorch runs its device-generic tests, such as those of the operators, on the CPU and not "
    "on the GPU. Unset it to have both"
)

# Each major component, within three minutes on two cores. Suites that a release lacks are left out.
QUICK = (
    *("test_type_promotion", "test_shape_ops", "test_indexing", "test_sort_and_select", "test_complex"),
    *("test_numpy_interop", "test_dlpack", "test_cuda"),
    *("torch_np/numpy_tests/linalg/test_linalg", "torch_np/numpy_tests/fft/test_pocketfft"),  # LAPACK, FFT
    *("test_autograd_fallback", "test_functional_optim", "test_legacy_vmap", "functorch/test_rearrange"),
    *("nn/test_init", "nn/test_dropout", "nn/test_embedding", "nn/test_lazy_modules"),
    *("test_bundled_inputs", "test_fx_passes", "test_package", "export/test_db"),  # TorchScript, FX, export
    *("dynamo/test_subgraphs", "dynamo/test_decorators", "inductor/test_fx_fusion"),
    # Suites that start gloo ranks now and then stall for 5 minutes. The smoke checks have a real all-reduce.
    *("distributed/test_c10d_pypg", "distributed/test_fake_pg", "distributed/test_control_collectives"),
    *("test_datapipe", "profiler/test_record_function"),
)


class PyTorch(Kind):
    name, worker, lister = "pytorch", "pytorch.tree", "{folder}/run_test.py"
    has_profiles = is_pytorch = True
    shipped_timings = (kernels.TIMINGS,)

    def folder(self, source: Path) -> Path:
        for folder in (source / "test", source):
            if (folder / "run_test.py").is_file() and (folder != source or source.resolve().name == "test"):
                return folder.resolve()
        cause = "it has no test/run_test.py" if source.is_dir() else "there is no such folder"
        raise UsageError(f"{source} is not a PyTorch source tree: {cause}")

    def inputs(self, folder: Path) -> Inputs:
        """Not the whole tree, in which a build leaves files that a cached one does not."""
        beside = [folder.parent / "tools", *sorted(folder.parent.glob("*.py")), folder.parent / "pytest.ini"]
        built = r"(cpp_extensions|custom_\w+)/(.*/)?(build|install|dist|[^/]*\.egg-info)"
        return Inputs([folder, *beside], outputs=rf"test-reports|{built}|\.\./tools/shared|\.\./setup\.py")

    def suites(self, found: Sequence[Table], project: Project, timings: Timings) -> list[Suite]:
        made = [_suite(each, project, timings.get(each["name"])) for each in found if each["name"] != KERNELS]
        made = with_urgency(made, project.facts.gpus or 0)
        if len(made) < len(found):
            made.insert(0, kernels.suite(project, timings, after=max((each.urgency for each in made), default=0)))
        return made

    def topics(self, suites: Sequence[str], gpus: bool) -> dict[str, topics.Topic]:
        return topics.assign(suites, gpus)

    def environment(self, inherited: Mapping[str, str], scratch: Path) -> dict[str, str]:
        env = with_enough_threads(super().environment(inherited, scratch))
        return {**env, "SKIP_TEST_BOTTLENECK": "1", "PYTHONUNBUFFERED": "1"}

    def fork_server(self, command: Command) -> Launch:
        return Launch("pytorch.suite.serve", replace(command, flags=["-bb"]))  # the flag that run_test.py uses

    def check(self, folder: Path, facts: Facts) -> None:
        """By major and minor alone, since the 1.13.1 tree calls itself 1.13.0a0."""
        tests, torch = tree_version(folder), facts.pytorch or ""
        if tests and tests.split(".")[:2] != release(torch).split(".")[:2]:
            raise UsageError(
                f"the tests in {folder.parent} are for PyTorch {tests}, but the torch to be tested is {torch}"
            )

    def review(self, command: Command, facts: Facts) -> list[str]:
        notes = run_test_options.review(Path(command.cwd), command.args, command.env)
        if Version(release(facts.pytorch) or "0") > Version(NEWEST):
            notes.append(f"torchgate knows the tests of PyTorch up to {NEWEST}, and not those of {facts.pytorch}")
        if facts.gpus and command.env.get("SANDCASTLE") == "1" and command.env.get("PYTORCH_TEST_REMOTE_GPU") != "1":
            notes.append(NO_GPU_VARIANTS)
        return notes

    def filters_tests(self, args: Sequence[str]) -> bool:
        return any(re.match(r"-[km]|--pytest-(k|single)|--deselect|--$", arg) for arg in args)

    def profile(self, name: str, found: Suites) -> set[str] | None:
        core = {suite["name"] for suite in found.suites if suite.get("core")}
        if name == "core" and not core:
            raise UsageError("this tree's run_test.py selects no core suites; use another profile")
        return {"core": {KERNELS, *core}, "quick": {KERNELS, *QUICK}}.get(name)

    def lists(self, folder: Path, found: Suites, settings: Settings) -> list[RuleFor]:
        return [DisabledTests(folder, found.modes).rule_for, slow.rules(folder, settings.test_timeout).get]


def tree_version(folder: Path) -> str | None:
    path = folder.parent / "version.txt"
    return release(path.read_text(encoding="utf-8-sig", errors="replace")) or None if path.exists() else None


@dataclass(frozen=True)
class _Launch(Launch):
    shard: str = ""  # the part that run_test.py wanted, which only tells two starts apart


@dataclass
class _Handler:
    project: Project
    title: str = "handler in run_test.py"

    def launch(self, suite: str) -> Launch:
        return Launch("pytorch.tree.run_handler", replace(self.project.command, script=suite))

    def parse(self, command: Command) -> Launch:
        env = {name: value for name, value in command.env.items() if name not in OWN_VARIABLES}
        ours = replace(
            command,
            env=env,
            args=[arg for arg in command.args if not run_test_options.OURS.fullmatch(arg)],
            may_fork=True,
        )
        shard = " ".join(arg for arg in command.args if arg.startswith("--shard-id"))
        return _Launch("pytorch.suite.run", ours, "--subprocess" in command.args, shard)

    def is_duplicate(self, one: Launch, other: Launch) -> bool:
        """Some handlers start a suite twice with nothing changed but a temporary folder, or once for each shard.

        Starts that are alike in all, even the shard, are meant as repeats.
        """
        return one != other and self._traits(one.command) == self._traits(other.command)

    def variant(self, launch: Launch, earlier: Sequence[Launch]) -> str | None:
        env = launch.command.env
        if env.get("BACKEND") != self.project.command.env.get("BACKEND"):
            ending = "-init-file" if env.get("INIT_METHOD", "").startswith("file:") else ""
            return env.get("BACKEND", "") + ending
        first = self._traits([*earlier, launch][0].command)
        return " ".join(trait for trait in self._traits(launch.command) if trait not in first) or None

    def _traits(self, command: Command) -> list[str]:
        usual = self.project.command.env
        own = sorted(command.env.items() - usual.items())
        changed = [f"{name}={value}" for name, value in own if name != _REPORT_NAME]
        changed += [f"no {name}" for name in sorted(usual.keys() - command.env.keys() - set(OWN_VARIABLES))]
        words = [*changed, *command.launcher, *command.flags, command.cwd, command.script, *command.args]
        return [re.sub(rf"{re.escape(str(self.project.scratch))}/[0-9]+/[^/]*", "TMP", word) for word in words]


def _source(project: Project, suite: str) -> str:
    path = Path(project.command.cwd, f"{suite}.py")
    return path.read_text(errors="replace") if path.is_file() else ""


def _suite(found: Table, project: Project, timing: Timing | None) -> Suite:
    text, handler = _source(project, found["name"]), _Handler(project)
    need = _need(found, text, project)
    in_order = found["name"] == "doctests"  # some print counters that the earlier ones have advanced
    suite = Suite(
        name=found["name"],
        start=handler.parse(Command(**found["launch"])) if found["launch"] else handler,
        need=replace(need, memory=round(1.2 * timing.memory) * need.cores) if timing and timing.memory else need,
        divisible=not found["indivisible"] and need.lock is None and not in_order,
        in_order=in_order,
        seconds=timing.seconds if timing else 1 + len(text) / 2000,
    )
    if not project.facts.gpus or "distributed" in suite.name:  # whose helpers take the GPUs where there are any
        return suite
    # A test that names no device may choose one, unless its suite is for the CPU or never names a GPU.
    is_for_cpu = names_no_gpu if "cpu" in suite.name or names_no_gpu(text) else is_cpu_variant
    return on_gpu_node(suite, project, timing, bool(_HAS_VARIANTS.search(text)), is_for_cpu)


def _need(found: Table, text: str, project: Project) -> Need:
    """run_test.py runs its serial suites one at a time. Each kind has its own reason, and only that is kept."""
    is_rocm = project.facts.accelerator == "rocm"  # where a worker sees only the GPUs that it holds
    if "distributed" in found["name"]:
        gpus = math.inf if is_rocm or not found["launch"] else distributed.gpus(text)
        return Need(distributed.RANKS, 4 * GB, GPU_SHARES, gpus, lock=distributed.port_lock(text))
    builds = found["name"].startswith("cpp_extensions/") or _BUILDS_IN_TREE.search(text)
    if not found["serial"] and not builds:
        shares = GPU_SHARES if checks_leaks(project.command.env) else gpu_shares(project.facts)
        return Need(memory=GB, gpu_shares=shares)
    need = Need(memory=2 * GB, gpu_shares=GPU_SHARES, gpus=math.inf if is_rocm else 1)  # serial suites may want several
    if found["needs_memory"] and not found["indivisible"] and not builds:
        return replace(need, memory=6 * GB)
    return replace(need, lock="tree")  # they build or write files in the tree
