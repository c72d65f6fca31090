"""Builds small programs against the installation, as packages such as torchvision do, and runs them."""

from __future__ import annotations

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from . import Doubt, Skip, expect

# A string crosses into torch's library, so that another ABI of the C++ library shows.
COMPUTATION = 'torch::einsum("i,i", {x, x}).item<double>()'
WANTED = "14"
EXTENSION = {
    "smoke.cpp": f"""
#include <torch/extension.h>
double compute(torch::Tensor x) {{ return {COMPUTATION}; }}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {{ module.def("compute", &compute); }}
""",
    "setup.py": """
import setuptools
from torch.utils.cpp_extension import BuildExtension, CppExtension
extension = CppExtension("smoke", ["smoke.cpp"], extra_compile_args=["-O0", "-g0", "-w"])
setuptools.setup(name="smoke", ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
""",
}
PROJECT = {
    "smoke.cpp": f"""
#include <iostream>
#include <torch/types.h>
int main() {{ torch::Tensor x = torch::arange(4.0); std::cout << {COMPUTATION} << std::endl; }}
""",
    "CMakeLists.txt": """
cmake_minimum_required(VERSION 3.18)
project(smoke C CXX)
find_package(Torch REQUIRED)
add_executable(smoke smoke.cpp)
target_link_libraries(smoke ${TORCH_LIBRARIES})
""",
}
LACKS_OF_THE_NODE = {
    r"undefined reference to .*@(GLIBCXX|CXXABI)_": "the C++ compiler is older than the one that built torch",
    r"Could NOT find CUDA\b": "CMake does not find the CUDA toolkit, which it needs for this build",
}


def with_setuptools() -> str:
    _needs_compiler()
    if not importlib.util.find_spec("setuptools"):
        raise Skip("setuptools is not installed")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise Skip("this Python has no headers")
    folder = _written(EXTENSION)
    _build("a C++ extension", folder, sys.executable, "setup.py", "build_ext", "--inplace")
    import torch

    sys.path.insert(0, folder)
    try:
        module = importlib.import_module("smoke")
    except ImportError as error:
        raise Doubt(f"a C++ extension builds, but cannot be imported: {error}") from None
    result = f"{module.compute(torch.arange(4.0)):g}"
    expect(result == WANTED, f"a C++ extension computed {result}, not {WANTED}")
    return "a C++ extension builds and runs"


def with_cmake() -> str:
    import torch

    prefix = torch.utils.cmake_prefix_path
    if not Path(prefix, "Torch/TorchConfig.cmake").exists():
        raise Doubt(f"no CMake project can find torch: {prefix} lacks Torch/TorchConfig.cmake")
    _needs_compiler()
    if not shutil.which("cmake"):
        raise Skip("CMake is not installed")
    _needs_toolkit()
    folder = _written(PROJECT)
    _build("a CMake project", folder, "cmake", ".", f"-DCMAKE_PREFIX_PATH={prefix};{sys.prefix}")
    _build("a CMake project", folder, "cmake", "--build", ".")
    result = _build("the program of a CMake project", folder, "./smoke", verb="run").split()[-1:]
    expect(result == [WANTED], f"the program of a CMake project printed {result}, not {WANTED}")
    return "a CMake project builds and runs"


def _needs_compiler() -> None:
    if not shutil.which([*shlex.split(os.environ.get("CXX", "")), "c++"][0]):
        raise Skip("there is no C++ compiler")


def _needs_toolkit() -> None:
    """The CMake files of a GPU build ask for its toolkit, which a wheel does not bring."""
    import torch

    if torch.version.hip and not shutil.which("hipcc"):
        raise Skip("CMake needs ROCm's compiler for this build")
    if torch.version.cuda:
        said = subprocess.run("nvcc --version", shell=True, capture_output=True, text=True).stdout
        if f"release {torch.version.cuda}," not in said:
            raise Skip(f"CMake needs the compiler of CUDA {torch.version.cuda} for this build")


def _written(files: dict[str, str]) -> str:
    folder = tempfile.mkdtemp()
    for name, text in files.items():
        Path(folder, name).write_text(text)
    return folder


def _build(what: str, folder: str, *command: str, verb: str = "be built") -> str:
    """A failure is only a warning, since the fault may lie with this node's compiler."""
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    output = done.stdout.decode(errors="replace")
    if done.returncode:
        for sign, lack in LACKS_OF_THE_NODE.items():
            if re.search(sign, output):
                raise Skip(lack)
        error = re.search(r"CMake Error.*\n(?:.+\n){0,3}|.*(?:[Ee]rror:|undefined reference|\*\*\*).*", output)
        reason = " ".join((error[0] if error else output[-300:]).split())[:400]
        raise Doubt(f"{what} cannot {verb}: {reason or f'exit code {done.returncode}'}")
    return output
