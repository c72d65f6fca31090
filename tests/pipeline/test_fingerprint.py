"""What a resume takes for a change."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from torchgate.kinds.ctest import CTest
from torchgate.store import fingerprint
from torchgate.util import secrets
from torchgate.worker import contents

from tests.support.harness import Run, clean_environment, torchgate


def test_modes_and_folders_with_unlucky_names_are_seen(tmp_path):
    for name in ("Testing/tool.sh", "Testing/Temporary/log", "data/journal.jsonl"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    before = fingerprint.of_files(CTest().inputs(tmp_path).files([]))
    assert list(before) == ["Testing/tool.sh", "data/journal.jsonl"]
    (tmp_path / "Testing/tool.sh").chmod(0o755)
    assert fingerprint.of_files(CTest().inputs(tmp_path).files([])) != before


def in_job(number, node, **more):
    job = {"SLURM_JOB_ID": number, "SLURMD_NODENAME": node, "TMPDIR": f"/local/tmp.{node}{number}"}
    env = {
        **dict.fromkeys(["SSH_TTY", "PBS_O_HOST", "BUILD_NUMBER", "CUDA_VISIBLE_DEVICES", "HOSTNAME"], number + node),
        "SCRATCH": f"/scratch/{node}/job_{number}",
        "LOCAL_SCRATCH": f"/scratch/job{number}",
        "MASTER_PORT": number,
        "CCACHE_DIR": f"{job['TMPDIR']}/ccache",
        "HF_TOKEN": f"secret-{number}",
        "INDEX": f"https://me:password-{number}@index.example",
        "PATH": ":".join(["/usr/bin"] * len(node)),
        **more,
    }
    return fingerprint.of_environment(env, job, [], secrets.find(env))


def test_another_job_on_another_node_is_no_change():
    assert in_job("4711", "node01") == in_job("99999", "gpu-node-7")


@pytest.mark.parametrize("name", ["GLIBC_TUNABLES", "LANG", "RUN_SLOW", "JOB_SIZE", "TORCHINDUCTOR_A_PASS", "OTHER"])
def test_any_variable_that_is_not_known_to_be_harmless_is_one(name):
    one, other = (in_job("4711", "node01", **{name: value}) for value in ("default", "another"))
    assert in_job("4711", "node01") != one != other


def test_the_output_of_a_job_is_no_input(tmp_path):
    for name in ("slurm-41002.out", "job.o41002", "run.log", "ours.txt", "expected.out", "data/a.log"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    files = CTest().inputs(tmp_path).files([tmp_path / "ours.txt"])
    assert [name for name, _ in files] == ["data/a.log", "expected.out"]


def test_the_digest_of_a_build_covers_the_middle_of_its_files(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", type("Torch", (), {"__path__": [str(tmp_path / "torch")]}))
    (tmp_path / "torch").mkdir()
    digests = set()
    for byte in (b"1", b"2"):
        (tmp_path / "torch/libtorch_cpu.so").write_bytes(bytes(3 << 20) + byte + bytes(3 << 20))
        digests.add(contents.of_torch())
    assert len(digests) == 2


TESTS = """
import ctypes, pathlib, subprocess, dependency, space.inner
def test_searched(): assert ctypes.CDLL("libsearched.so").two() == 2
def test_loaded(): assert ctypes.CDLL("{0}/elsewhere/libloaded.so").two() == 2
def test_linked(): assert ctypes.CDLL("{0}/elsewhere/libcurrent.so").two() == 2
def test_namespace(): assert space.inner.TWO == 2
def test_program(): assert subprocess.check_output("program").strip() == b"2"
def test_package(): assert dependency.TWO == 2
def test_data(): assert pathlib.Path(dependency.__file__).with_name("two.txt").read_text() == "2"
"""


def test_a_resume_keeps_no_pass_that_a_change_outside_the_project_has_undone(tmp_path):
    venv.create(tmp_path / "python", symlinks=True)
    (site,) = tmp_path.glob("python/lib/*/site-packages")
    (site / "pytest.pth").write_text(str(Path(pytest.__file__).parents[1]))
    for name in ("project", "bin", "lib", "elsewhere", site / "dependency", site / "space"):
        (tmp_path / name).mkdir()
    (tmp_path / "project/test_a.py").write_text(TESTS.format(tmp_path))

    def library(path):
        command = ["cc", "-shared", "-x", "c", "-", "-o", tmp_path / path]
        return lambda two: subprocess.run(command, input=f"int two(void) {{ return {two}; }}", text=True, check=True)

    def link(two):
        (tmp_path / "elsewhere/libcurrent.so").unlink(missing_ok=True)
        (tmp_path / "elsewhere/libcurrent.so").symlink_to(f"lib{two}.so")

    for two in (2, 3):
        library(f"elsewhere/lib{two}.so")(two)
    makers = {
        "libcurrent.so": link,
        "space/inner.py": lambda two: (site / "space/inner.py").write_text(f"TWO = {two}{' ' * two}"),
        "the libraries on LD_LIBRARY_PATH": library("lib/libsearched.so"),
        "libloaded.so": library("elsewhere/libloaded.so"),
        "the programs on PATH": lambda two: (tmp_path / "bin/program").write_text(f"#!/bin/sh\necho {two}"),
        "site-packages/dependency": lambda two: (site / "dependency/__init__.py").write_text(f"TWO = {two}{' ' * two}"),
        "/dependency": lambda two: (site / "dependency/two.txt").write_text(str(two)),
    }
    for make in makers.values():
        make(2)
    (tmp_path / "bin/program").chmod(0o755)
    env = {**clean_environment(tmp_path), "LD_LIBRARY_PATH": str(tmp_path / "lib")}
    env["PATH"] = f"{tmp_path}/bin:{os.environ['PATH']}"
    places = ["--source", tmp_path / "project", "--python", tmp_path / "python/bin/python", "--out", tmp_path / "out"]

    def resume():
        return Run(torchgate("run", "--kind=pytest", "--retries=0", "--resume", *places, env=env), tmp_path / "out")

    assert resume().tally() == {"passed": 7}
    passes = (tmp_path / "out/journal.jsonl").read_bytes()
    for name, make in makers.items():
        make(3)
        run = resume()
        assert run.json["failed"] == 1 and name in run.notes[0], name
        make(2)
        (tmp_path / "out/journal.jsonl").write_bytes(passes)
    assert resume().notes == ["7 results of an earlier run were kept"]
