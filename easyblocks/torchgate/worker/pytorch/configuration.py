"""What decides the numerics and the speed of the tested PyTorch.

threadpoolctl lists the loaded libraries by their file names. It cannot tell which of them torch calls, and sees neither
the MKL inside the wheels nor the reference BLAS. So this asks the loader who provides a symbol.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
from typing import Any, Callable

from .. import contents
from ..protocol import Table

OPENMP = re.compile(r"lib(gomp|omp|iomp5|nvomp)\b")
REFERENCE_BLAS = "the reference BLAS"
NAME_LENGTH = 256


def facts() -> Table:
    """A GPU build starts its driver for some of these. Those that cannot be found out are left out."""
    questions: dict[str, Callable[[], Any]] = {
        "blas": blas,
        "openmp": lambda: ", ".join(map(os.path.basename, openmp_runtimes())) or "none",
        "vector_level": vector_level,
        "compiler": compiler,
        "compiler_flags": compiler_flags,
    }
    found = {}
    for name, question in questions.items():
        with contextlib.suppress(Exception):
            found[name] = question()
    return found


def vector_level() -> str:
    import torch

    if hasattr(torch._C, "_get_cpu_capability"):
        return str(torch._C._get_cpu_capability()).replace("NO AVX", "DEFAULT")
    return _shown(r"CPU capability usage: (.*)")[0].replace("NO AVX", "DEFAULT")


def compiler() -> str:
    return ", ".join(_shown(r"^ *- ((?:GCC|clang|MSVC|CUDA Runtime|HIP Runtime).*)"))


def compiler_flags() -> list[str]:
    """Without those for warnings and for folders."""
    flags = "".join(_shown(r"CXX_FLAGS=(.*?), [A-Z_]+=")[:1]).split()
    return [flag for flag in flags if not re.match("-W[^,]*$|-isystem$|.*/", flag)]


def _shown(pattern: str) -> list[str]:
    import torch

    return re.findall(pattern, torch.__config__.show(), re.MULTILINE)


def openmp_runtimes() -> list[str]:
    return sorted(path for path in contents.libraries() if OPENMP.match(os.path.basename(path)))


def blas() -> str:
    path = provider("sgemm_")
    return _describe(path) if path else "none that can be found"


def provider(symbol: str) -> str:
    """The file whose function torch calls: the process's global names come before torch's own dependencies."""
    own = [path for path in contents.libraries() if os.path.basename(path).startswith("libtorch_cpu.")]
    for library in map(ctypes.CDLL, [None, *own]):
        if function := getattr(library, symbol, None):
            info = (ctypes.c_char_p * 4)()  # a Dl_info, which starts with the file's name
            ctypes.CDLL(None).dladdr(function, info)
            return os.path.realpath(os.fsdecode(info[0] or b""))
    return ""


def _describe(path: str) -> str:
    library, name = ctypes.CDLL(path), ctypes.create_string_buffer(NAME_LENGTH)
    if hasattr(library, "flexiblas_current_backend"):
        library.flexiblas_current_backend(name, ctypes.c_size_t(NAME_LENGTH))
        return f"{_behind_flexiblas(os.fsdecode(name.value))} behind FlexiBLAS"
    if hasattr(library, "openblas_get_corename"):
        version = " ".join(_text(library.openblas_get_config).split()[:2])
        return f"{version} with the kernel for {_text(library.openblas_get_corename)}"
    if hasattr(library, "bli_arch_string"):
        kernel = _text(library.bli_arch_string, library.bli_arch_query_id())
        return f"BLIS {_text(library.bli_info_get_version_str)} with the kernel for {kernel}"
    file, of_mkl = os.path.basename(path), _shown(r"Math Kernel Library Version ([0-9.]+)")
    if of_mkl and re.match("lib(mkl|torch_cpu)", file):
        return f"MKL {of_mkl[0]}"
    return REFERENCE_BLAS if re.match(r"lib(ref)?blas\.", file) else file


def _behind_flexiblas(backend: str) -> str:
    if "netlib" in backend.lower() or backend == "__FALLBACK__":
        return REFERENCE_BLAS
    loaded = [path for path in contents.libraries() if re.match(r"lib(openblas|blis|mkl_rt)", os.path.basename(path))]
    return _describe(min(loaded)) if loaded else backend


def _text(function: Any, *args: Any) -> str:
    function.restype = ctypes.c_char_p
    return os.fsdecode(function(*args))
