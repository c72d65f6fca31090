"""The shortcuts for inductor's compiler, with a real compiler below a stand-in for its builder."""

import ctypes
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from torchgate.worker.pytorch.shortcuts import compiler


class Builder:
    exc = SimpleNamespace(CppCompileError=subprocess.CalledProcessError)

    def __init__(self, scratch):
        self.scratch, self.commands = scratch, []
        compiler.precompile_headers(self, scratch / "shortcuts")
        compiler.share_kernels(self, scratch / "shortcuts")

    def _run_compile_cmd(self, cmd_line, cwd):
        self.commands.append(cmd_line)
        self.output = subprocess.check_output(shlex.split(cmd_line), cwd=cwd, stderr=subprocess.STDOUT, text=True)

    def kernel(self, value, flags="", prefix="const int base = 10;", more=""):
        """What it returns, if it is built as a test builds one: in a new cache."""
        cache, self.commands = Path(tempfile.mkdtemp(dir=self.scratch)), []
        (cache / "prefix.h").write_text(f"#pragma once\n{prefix}\n")
        include = f'#include "{cache}/prefix.h"\n'
        (cache / "k.cpp").write_text(f'\n{include}{include}{more}extern "C" int f() {{ return {value}; }}\n')
        self.asked = f"g++ {cache}/k.cpp -shared -fPIC -H {flags} -o {cache}/k.so -lm"
        self._run_compile_cmd(self.asked, str(cache))
        return ctypes.CDLL(str(cache / "k.so")).f()


@pytest.fixture
def builder(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "LEAST_FREE", 0)
    return Builder(tmp_path)


def test_a_kernel_is_compiled_once_for_each_text_prefix_flags_and_environment(builder, monkeypatch):
    assert builder.kernel("base + N", "-D N=1") == 11 and builder.commands == [builder.asked]
    assert builder.kernel("base + N", "-D N=1") == 11 and not builder.commands
    assert builder.kernel("base - N", "-D N=1") == 9
    assert builder.kernel("base + N", "-D N=2") == 12
    assert builder.kernel("base + N", "-D N=1", prefix="const int base = 20;") == 21
    monkeypatch.setenv("CPATH", "/usr/include")
    assert builder.kernel("base + N", "-D N=1") == 11 and builder.commands


@pytest.mark.parametrize("flag, is_shared", [("-g1", True), ("-g", False), ("-ggdb", False)])
def test_a_kernel_is_shared_with_line_tables_but_not_with_full_debug_information(builder, flag, is_shared):
    assert builder.kernel("base", flag) == builder.kernel("base", flag) == 10
    assert builder.commands == ([] if is_shared else [builder.asked])


def test_a_kernel_that_reads_a_tests_own_files_is_never_shared(builder, tmp_path, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("tree") / "own.h"
    for value in (1, 2):
        elsewhere.write_text(f"const int own = {value};")
        assert builder.kernel("own", more=f"#include <{elsewhere}>\n") == value
        (tmp_path / "own.h").write_text(f"const int own = {value};")
        assert builder.kernel("own", f"-I{tmp_path}", more="#include <own.h>\n") == value
        assert builder.kernel("own", more=f"#include <{tmp_path}/own.h>\n") == value
        assert builder.kernel("own", more=f'#include "{tmp_path}/own.h"\n') == value
        assert builder.kernel("own", more='#include "../own.h"\n') == value


def test_a_change_to_any_header_or_library_on_the_search_paths_is_seen(builder, monkeypatch, tmp_path_factory):
    first, second = (tmp_path_factory.mktemp(name) for name in ("first", "second"))
    monkeypatch.setenv("CPLUS_INCLUDE_PATH", f"{first}:{second}")
    (second / "outer.h").write_text("#include <inner.h>")
    for value, folder in [(1, second), (2, second), (3, first)]:
        (folder / "inner.h").write_text(f"const int own = {value};")
        for more in range(4):  # so that the prefix is precompiled too
            assert builder.kernel(f"own + {more}", prefix="#include <outer.h>") == value + more
        assert builder.kernel("own + 0", prefix="#include <outer.h>") == value and not builder.commands
    for value in (4, 5):
        command = ["g++", "-c", "-fPIC", "-x", "c++", "-", "-o", first / "own.o"]
        subprocess.run(command, input=f"int own() {{ return {value}; }}", text=True, check=True)
        subprocess.run(["ar", "rc", second / "libown.a", first / "own.o"], check=True)
        (first / "own.o").unlink()
        assert builder.kernel("own()", f"-L{second} -lown", more="int own();\n") == value


def test_a_header_in_common_use_is_precompiled_and_errors_are_the_real_commands(builder):
    assert [builder.kernel(f"base + {n}") for n in range(4)] == [10, 11, 12, 13]
    assert builder.output.startswith("! ") and len(builder.commands) == 1  # how -H marks a precompiled header
    assert builder.kernel("__LINE__") == 4
    assert builder.kernel("base", "-O1") == 10 and builder.commands == [builder.asked]
    for _ in range(2):
        with pytest.raises(subprocess.CalledProcessError) as caught:
            builder.kernel("unknown")
        assert caught.value.cmd == shlex.split(builder.asked)


def test_nothing_is_kept_on_a_disk_that_is_nearly_full(builder, monkeypatch):
    monkeypatch.setattr(compiler, "LEAST_FREE", 1 << 60)
    for _ in range(4):
        assert builder.kernel("base") == 10 and builder.commands == [builder.asked]


@pytest.mark.parametrize("function, options", [("check_call", {}), ("run", {"check": True, "timeout": 600})])
def test_only_a_probe_that_has_passed_with_the_same_library_is_left_out(builder, tmp_path, function, options):
    isa, library, calls = SimpleNamespace(), tmp_path / "probe.so", tmp_path / "calls"
    compiler.share_probes(isa, tmp_path / "shortcuts")
    start = getattr(isa.subprocess, function)
    code = f'open("{calls}", "a").write("."); assert open("{library}").read() == "good"  # LoadLibrary("{library}")'
    for _ in range(2):
        library.write_text("good")
        start([sys.executable, "-S", "-c", code], **options)
        library.write_text("bad")
        with pytest.raises(subprocess.CalledProcessError):
            start([sys.executable, "-S", "-c", code], stderr=isa.subprocess.DEVNULL, **options)
    assert calls.read_text() == "..."
