"""Turns what run_test.py says of a suite into how we start it and what it needs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from torchgate.config.host import Facts
from torchgate.config.rules.conditions import release
from torchgate.runner.model import Launch, Site, Suite, with_urgency
from torchgate.runner.schedule import GPU_SHARES, PORTS, Need
from torchgate.runner.workers import OWN_VARIABLES
from torchgate.store.fingerprint import Inputs
from torchgate.store.timings import Timing
from torchgate.util.errors import UsageError
from torchgate.worker.channel import Message

GB = 1 << 30
RANKS = 4  # the usual world size of a distributed test
# run_test.py's own means of retrying, sharding and reporting. Ours replace them.
_OURS = re.compile(r"-x|-f|--subprocess|--print-items|--(reruns|shard-id|num-shards|sc|scs|rs|run-parallel)=.*")
_FIXED_PORT = re.compile(r"MASTER_PORT|tcp://[\w.]+:[0-9]|port\w* ?= ?[\"']?[0-9]{4,5}\b", re.IGNORECASE)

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


def test_folder(source: Path) -> Path:
    for folder in (source / "test", source):
        if (folder / "run_test.py").is_file() and (folder != source or source.resolve().name == "test"):
            return folder.resolve()
    cause = "it has no test/run_test.py" if source.is_dir() else "there is no such folder"
    raise UsageError(f"{source} is not a PyTorch source tree: {cause}")


def inputs(folder: Path) -> Inputs:
    """Not the whole tree, in which a build leaves files that a cached one does not."""
    beside = [folder.parent / "tools", *sorted(folder.parent.glob("*.py")), folder.parent / "pytest.ini"]
    built = r"(cpp_extensions|custom_\w+)/(.*/)?(build|install|dist|[^/]*\.egg-info)"
    return Inputs([folder, *beside], outputs=rf"test-reports|{built}|\.\./tools/shared|\.\./setup\.py")


def tree_version(folder: Path) -> str | None:
    path = folder.parent / "version.txt"
    return release(path.read_text(encoding="utf-8-sig", errors="replace")) or None if path.exists() else None


def check_release(folder: Path, pytorch: str) -> None:
    """By major and minor alone, since the 1.13.1 tree calls itself 1.13.0a0."""
    tests = tree_version(folder)
    if tests and tests.split(".")[:2] != release(pytorch).split(".")[:2]:
        raise UsageError(
            f"the tests in {folder.parent} are for PyTorch {tests}, but the torch to be tested is {pytorch}"
        )


def parse(command: Message) -> Launch:
    return Launch(
        script=command["script"],
        cwd=command["cwd"],
        env={name: value for name, value in command["env"].items() if name not in OWN_VARIABLES},
        args=tuple(arg for arg in command["args"] if not _OURS.fullmatch(arg)),
        flags=tuple(command["flags"]),
        launcher=tuple(command["launcher"]),
        bare_pytest=command["bare_pytest"],
        per_test="--subprocess" in command["args"],
        shard=" ".join(arg for arg in command["args"] if arg.startswith("--shard-id")),
    )


class TreeHandler(Site):
    def parse(self, command: Message) -> Launch:
        return parse(command)

    def same(self, one: Launch, other: Launch) -> bool:
        """Some handlers start a suite twice with nothing changed but a temporary folder, or once for each shard."""
        return one != other and self._traits(one) == self._traits(other)

    def variant(self, launch: Launch, earlier: Sequence[Launch]) -> str | None:
        if launch.env.get("BACKEND") != self.env.get("BACKEND"):
            by_file = launch.env.get("INIT_METHOD", "").startswith("file:")
            return launch.env.get("BACKEND", "") + ("-init-file" if by_file else "")
        first = self._traits(earlier[0]) if earlier else self._traits(launch)
        return " ".join(trait for trait in self._traits(launch) if trait not in first) or None

    def _traits(self, launch: Launch) -> list[str]:
        changed = [f"{name}={value}" for name, value in sorted(launch.env.items()) if self.env.get(name) != value]
        changed += [f"no {name}" for name in sorted(self.env.keys() - launch.env.keys() - set(OWN_VARIABLES))]
        words = [*changed, *launch.launcher, *launch.flags, launch.cwd, launch.script, *launch.args]
        return [re.sub(rf"{re.escape(str(self.scratch))}/[0-9]+/[^/]*", "TMP", word) for word in words]


def suites(described: Sequence[Message], site: Site, timings: Mapping[str, Timing], facts: Facts) -> list[Suite]:
    handler = TreeHandler(**vars(site))
    made = [_suite(each, handler, timings.get(each["name"]), facts.accelerator == "rocm") for each in described]
    return with_urgency(made, bool(facts.gpus))


def _suite(described: Message, handler: TreeHandler, timing: Timing | None, rocm: bool) -> Suite:
    name = described["name"]
    path = Path(handler.cwd, f"{name}.py")
    text = path.read_text(errors="replace") if path.is_file() else ""
    need = _need(described, text, rocm)
    return Suite(
        name=name,
        start=parse(described["launch"]) if described["launch"] else handler,
        need=replace(need, memory=round(1.2 * timing.memory) * need.cores) if timing and timing.memory else need,
        divisible=not described["indivisible"] and need.lock is None,
        seconds=timing.seconds if timing else 1 + len(text) / 2000,
    )


def _need(described: Message, text: str, rocm: bool) -> Need:
    """run_test.py runs its serial suites one at a time. Each kind has its own reason, and only that is kept."""
    if "distributed" in described["name"]:
        lock = PORTS if _FIXED_PORT.search(text) else None
        return Need(cores=RANKS, memory=4 * GB, gpu_shares=GPU_SHARES, all_gpus=True, lock=lock)
    if not described["serial"]:
        return Need(memory=GB, gpu_shares=GPU_SHARES if rocm else 1)  # sharing a GPU has hung AMD's driver
    # On ROCm a worker sees only the GPUs that it holds, and the serial suites are those that may want several.
    need = Need(memory=2 * GB, gpu_shares=GPU_SHARES, all_gpus=rocm)
    if described["needs_memory"] and not described["indivisible"]:
        return replace(need, memory=6 * GB)
    return replace(need, lock="tree")  # they build or write files in the tree
