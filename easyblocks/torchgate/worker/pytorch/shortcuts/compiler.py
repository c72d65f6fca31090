"""Inductor's C++ compiler sees the same headers in every kernel, and many a kernel in several tests.

All of this lies below inductor's caches: they get the same files under the same names, and see the same command.
What does not compile is compiled again by that command, so an error is always the real one.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Callable, NamedTuple

from .stacks import copy_of

RUN = "def _run_compile_cmd(cmd_line: str, cwd: str)"
LOAD = 'VecISA._avx_py_load.replace("__lib_path__", output_path),'
LARGEST = 1 << 20  # of a source or a library; larger ones hold a model's weights
LEAST_FREE = 4 << 30
MOST_HEADERS = 12  # of 100 to 300 MB each
USES_BEFORE_PRECOMPILING = 2  # which costs as much as two kernels
_VARIABLES = re.compile(r".*PATH|(LD|GCC|CCC|CONDA|ATEN)_.*")  # that compilers and loaders heed
_QUOTED = re.compile(r'^[ \t]*#include "(.*)"$', re.MULTILINE)  # inductor's prefix, copied into each test's cache
_OTHER_FILES = re.compile(r"\.incbin|__has_include")  # files that the compiler does not list
_WRAPPER = re.compile(r"(?s:.*)^#include <torch/csrc/inductor/(aoti_|cpp_wrapper).*>$", re.MULTILINE)
# Debug information names the source. New releases always give -g1, whose line tables only serve a crash's backtrace.
_DEPENDS_ON_PLACE = re.compile(r"-g(?!1$)|-[IL](?!/)")
_DIRECTIVE = re.compile(r"^[ \t]*#(?![ \t]*pragma)(?:.*\\\n)*.*\n?", re.MULTILINE)
_SEARCH_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")
_WITH_VALUE = ("-D", "-o", "-include", "-isystem")
Run = Callable[[str, str], Any]


class Job(NamedTuple):
    """A command that makes one file of one source."""

    words: list[str]  # without those two
    source: Path
    target: Path
    text: str  # of the source, with the shared copy of the prefix
    inputs: str  # a digest of the state of all else that the compiler reads


def share_kernels(builder: Any, folder: Path) -> None:
    real: Run = builder._run_compile_cmd

    def run(cmd_line: str, cwd: str) -> Any:
        if not (job := _job(cmd_line, folder)):
            return real(cmd_line, cwd)
        kept = folder / "kernels" / _key(job.words, job.text, job.inputs)
        with contextlib.suppress(OSError):
            shutil.copy(kept, job.target)  # no link, which the loader would take for a library that it already has
            return b""
        output = real(cmd_line, cwd)
        with contextlib.suppress(OSError):
            if job.target.stat().st_size < LARGEST:
                with _creating(kept) as path:
                    shutil.copy(job.target, path)
        return output

    builder._run_compile_cmd = run


def precompile_headers(builder: Any, folder: Path) -> None:
    real: Run = builder._run_compile_cmd

    def run(cmd_line: str, cwd: str) -> Any:
        with contextlib.suppress(OSError, builder.exc.CppCompileError):
            if (job := _job(cmd_line, folder)) and (cut := _QUOTED.search(job.text) or _WRAPPER.match(job.text)):
                start, rest = job.text[: cut.end()], job.text[cut.end() :]
                if header := _precompiled(job, start, folder, lambda words: real(shlex.join(words), cwd)):
                    with tempfile.TemporaryDirectory(dir=folder) as own:
                        source = Path(own, job.source.name)
                        source.write_text(f'#line {start.count(chr(10)) + 1} "{job.source}"\n{rest}', "utf-8")
                        words = [job.words[0], source, "-include", header, *job.words[1:], "-o", job.target]
                        return real(shlex.join(map(str, words)), cwd)
        return real(cmd_line, cwd)

    builder._run_compile_cmd = run


def share_headers(cache: Any, folder: Path) -> None:
    """From 2.8 on, inductor precompiles them itself, in the temporary folder. But each worker has its own."""
    cache._HEADER_DIR = str(folder / "headers")
    cache._HEADER_LOCK_DIR = str(folder / "headers" / "locks")


def share_probes(isa: Any, folder: Path) -> None:
    """For each instruction set, each process starts another that loads a small library, and mostly torch too."""

    def probe(start: Callable[..., Any], success: Any, command: list[str], options: dict[str, Any]) -> Any:
        library = re.search(r'LoadLibrary\("(.*)"\)', command[-1])
        if not library:
            return start(command, **options)
        loaded = folder / "probes" / _key(command[0], Path(library[1]).read_bytes(), env=options.get("env"))
        if not loaded.exists():
            start(command, **options)  # raises, so a failure is never passed on
            with contextlib.suppress(OSError), _creating(loaded) as path:
                path.touch()
        return success

    def check_call(command: list[str], **options: Any) -> Any:
        return probe(subprocess.check_call, 0, command, options)

    def run(command: list[str], check: bool = False, **options: Any) -> Any:
        if not check:
            return subprocess.run(command, **options)
        return probe(subprocess.run, subprocess.CompletedProcess(command, 0), command, {**options, "check": True})

    isa.subprocess = copy_of(subprocess, check_call=check_call, run=run)


def _job(cmd_line: str, folder: Path) -> Job | None:
    words = shlex.split(cmd_line)
    pairs = list(zip(words, words[1:]))
    files = [word for last, word in pairs if word[:1] != "-" and last not in _WITH_VALUE]
    files += [word for last, word in pairs if last == "-o"]
    if len(files) != 2 or "-o" not in words or not files[0].endswith(".cpp") or not all(map(os.path.isabs, files)):
        return None
    source, target, words = Path(files[0]), Path(files[1]), [word for word in words if word not in ("-o", *files)]
    scratch = re.compile(rf"{re.escape(folder.parent.name)}(?!/{re.escape(folder.name)}/)")  # by a link or not
    if any(scratch.search(word) or _DEPENDS_ON_PLACE.match(word) for word in words):
        return None
    with contextlib.suppress(OSError, ValueError, subprocess.CalledProcessError):
        if source.stat().st_size < LARGEST and not _OTHER_FILES.search(text := source.read_text("utf-8")):
            text = _QUOTED.sub(lambda match: f'#include "{_shared_prefix(Path(match[1]), folder)}"', text)
            if not any(map(scratch.search, re.findall("#include.*", text))):
                return Job(words, source, target, text, _inputs(words, text, folder))
    return None


def _shared_prefix(header: Path, folder: Path) -> Path:
    if not header.is_absolute() or _QUOTED.search(text := header.read_text("utf-8")):
        raise ValueError("it depends on its place")
    shared = folder / "prefixes" / f"{_key(text)}.h"
    if not shared.exists():
        with _creating(shared) as path:
            path.write_text(text, "utf-8")
    return shared


def _compiler_flags(words: list[str]) -> list[str]:
    return [word for word in words if not re.match("-[lL]|-Wl,|-c$", word)]


def _inputs(words: list[str], text: str, folder: Path) -> str:
    """The compiler is asked which headers these directives lead to, and asked again once one of them has changed."""
    flags, directives = _compiler_flags(words), "".join(_DIRECTIVE.findall(text))
    folders = _search_folders(words)  # a new file there may go first
    names = [f"lib{word[2:]}{ending}" for word in words if word.startswith("-l") for ending in (".a", ".so")]
    libraries = [os.path.join(each, name) for each in folders for name in names]
    others = [shutil.which(words[0]) or "", *folders, *libraries]
    known = folder / "headers-of" / _key(flags, directives, _stamps(others))
    for path in known.glob("*.json"):
        if path.stem == (state := _stamps([*others, *json.loads(path.read_bytes())])):
            return state
    command = [*flags, "-M", "-x", "c++", "-"]
    rule = subprocess.run(command, input=directives, cwd="/", capture_output=True, text=True, check=True).stdout
    headers = shlex.split(rule.replace("\\\n", " "))[1:]
    state = _stamps([*others, *headers])
    with _creating(known / f"{state}.json") as path:
        path.write_text(json.dumps(headers))
    return state


def _search_folders(words: list[str]) -> list[str]:
    named = re.findall(r"\0-(?:I|L|isystem)\0?([^\0]+)", "\0".join(words))
    return [*named, *(entry for name in _SEARCH_PATHS for entry in os.environ.get(name, "").split(":") if entry)]


def _stamps(paths: list[str]) -> str:
    """Any write to a file changes its ctime, and so does a new name in a folder."""
    stamps = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            stamps.append((path, os.stat(path).st_ctime_ns))
    return _key(stamps)


def _precompiled(job: Job, text: str, folder: Path, run: Callable[[list[str]], Any]) -> Path | None:
    """Nobody waits for a header that another worker is still compiling."""
    flags = _compiler_flags(job.words)
    home = folder / "precompiled"
    header = home / f"{_key(flags, text, job.inputs)}.h"
    if (compiled := header.with_suffix(".h.gch")).exists():
        return header
    home.mkdir(parents=True, exist_ok=True)
    with header.with_suffix(".uses").open("ab", buffering=0) as uses:
        uses.write(b".")
        if uses.tell() != USES_BEFORE_PRECOMPILING + 1 or len(list(home.glob("*.h"))) >= MOST_HEADERS:
            return None
    with _creating(compiled) as path:
        header.write_text(text + "\n", "utf-8")
        run([*flags, "-x", "c++-header", "-c", str(header), "-o", str(path)])
    return header


@contextlib.contextmanager
def _creating(path: Path) -> Iterator[Path]:
    """Others see the file whole or not at all, and it never changes. It must not take the room that tests need."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(path.parent).free < LEAST_FREE:
        raise OSError("too little room")
    with tempfile.TemporaryDirectory(dir=path.parent) as own:
        yield Path(own, path.name)
        with contextlib.suppress(FileExistsError):
            os.link(Path(own, path.name), path)


def _key(*parts: Any, env: Mapping[str, str] | None = None) -> str:
    variables = sorted(each for each in dict(env or os.environ).items() if _VARIABLES.fullmatch(each[0]))
    return hashlib.sha256(repr((parts, variables)).encode()).hexdigest()[:40]
