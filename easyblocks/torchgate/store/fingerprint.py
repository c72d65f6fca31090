"""What a run's results depend on, in a form that a later run can compare with its own."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import platform
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchgate.util import disk
from torchgate.util.secrets import Secrets, is_secret

LARGE = 4 << 20  # a file above this is known by its size, its time and its start, since there can be gigabytes of them
START = 16 << 10  # bytes; a program or a library has its build id there
MOST_FILES = 500_000  # past this no result is kept
CACHES = ("__pycache__", ".git", ".hg", ".svn", ".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache")
# What marks a folder of packages, which have records, or of results.
NOT_INPUTS = ({"pyvenv.cfg"}, {"conda-meta"}, {"journal.jsonl", "summary.txt"})
# What a batch system or a shell writes beside the tests, in the folder in which a job starts.
JOB_OUTPUT = re.compile(r"[^/]+\.(log|[oe][0-9]{3,})|nohup\.out|(slurm-[^/]+|[^/]*[0-9]{4}[0-9_]*)\.(out|err)")
EXECUTABLE = " (executable)"
CODE = (".py", ".ini", ".toml", ".cfg", ".cmake")  # if such a file appears during a run, someone has edited the tests
# The variables that are known not to matter. Those of Slurm never reach the tests.
OF_A_SESSION = re.compile(
    r"HOME|USER(NAME)?|LOGNAME|SHELL|SHLVL|_|(OLD)?PWD|MAIL|TE?MP(DIR)?|HOST(NAME)?|KRB5CCNAME|MAX_JOBS"
    r"|(COLOR)?TERM|TERM_\w+|TERMCAP|DISPLAY|COLUMNS|LINES|PS[1-4]|PROMPT_(COMMAND|DIRTRIM)|PAGER|EDITOR|GPG_TTY"
    r"|HIST(FILE|SIZE|FILESIZE|CONTROL|IGNORE|TIMEFORMAT)|LS_COLORS|LESS(OPEN|CLOSE|KEY)?|TMUX(_\w+)?|STY"
    r"|(SSH|XDG|DBUS|SUDO|SYSTEMD|VSCODE|MOTD)_\w+|WINDOW(ID|PATH)?|XAUTHORITY|INVOCATION_ID|JOURNAL_STREAM"
    # A shell's functions, the books of the modules tool, and EasyBuild's options
    r"|BASH_FUNC_.*|_ModuleTable\w*|_*LMOD_\w+|__MODULES_\w+|MODULEPATH|_LMFILES_|EASYBUILD_\w+"
    # A batch job, and which of the node's GPUs it got
    r"|(PBS|LSB|LSF|SGE|OAR|FLUX|COBALT|SALLOC|HYDRA_BOOTSTRAP|HYDRA_LAUNCHER|I_MPI_HYDRA|_CONDOR)(_\w+)?"
    r"|LS_(JOBPID|SUBCWD|EXECCWD)|JOB_(ID|(BASE_)?NAME|SCRIPT|\w*URL)|ENVIRONMENT|NSLOTS|NHOSTS|QUEUE|MASTER_PORT"
    r"|(OMPI|PRTE)_MCA_plm_\w+|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
    # A job of a CI system
    r"|(CI|GITLAB|GITHUB|RUNNER|JENKINS|HUDSON|BUILDKITE)_\w+|RUN_\w*URL|BUILD_(ID|NUMBER|TAG|URL|DISPLAY_NAME)"
    r"|EXECUTOR_NUMBER|NODE_(NAME|LABELS)|PYTEST_XDIST_\w+"
)
JOB_IDS = ("SLURM_JOB_ID", "SLURM_JOBID", "SLURM_ARRAY_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID", "SLURMD_NODENAME")
SHORTEST_ID = 3  # characters; a shorter one is in too many values by chance
# These are known by what they lead to, and not by their text.
SEARCHED = {"PATH": "programs", "LD_LIBRARY_PATH": "libraries", "LIBRARY_PATH": "libraries"}
WRAPPERS = "rpath_wrappers"  # under --rpath, each run of EasyBuild makes such a folder on the PATH


@dataclass(frozen=True)
class Inputs:
    """The files that a project's results depend on. They are named from the first path, which holds the tests."""

    paths: Sequence[Path]
    outputs: str = "(?!)"  # a regular expression for the names of what the tests' own runner writes

    def files(self, ours: Sequence[Path]) -> Iterator[tuple[str, Path]]:
        """Follows symbolic links. A link to a folder that was already walked is yielded as a file."""
        outputs, left_out, seen = re.compile(self.outputs), {path.resolve() for path in ours}, set()
        our_names = {path.name for path in left_out}
        waiting = [(os.path.relpath(path, self.paths[0]), path) for path in reversed(self.paths)]
        while waiting:
            name, path = waiting.pop()
            is_ours = path.name in our_names and path.resolve() in left_out
            if is_ours or outputs.fullmatch(name) or JOB_OUTPUT.fullmatch(name) or path.name in CACHES:
                continue
            if not path.is_dir() or (real := path.resolve()) in seen:
                if path.is_file() or path.is_symlink():
                    yield name, path
            elif real not in left_out and os.access(path, os.R_OK):
                seen.add(real)
                members, prefix = sorted(os.listdir(path), reverse=True), "" if name == "." else f"{name}/"
                if name == "." or not any(marks.issubset(members) for marks in NOT_INPUTS):
                    waiting += [(prefix + member, path / member) for member in members]


def of_text(text: str, temporary: Sequence[Path]) -> str:
    return _digest(os.fsencode(_without(text, temporary)))


def of_files(files: Iterator[tuple[str, Path]]) -> dict[str, str]:
    digests = {}
    for name, path in itertools.islice(files, MOST_FILES):
        digests[name] = _digest(_content(path))
        if os.access(path, os.X_OK):
            digests[name + EXECUTABLE] = ""
    if next(files, None):
        digests[f"one of more than {MOST_FILES} files"] = uuid.uuid4().hex
    return digests


def written(files: Iterator[tuple[str, Path]], before: Mapping[str, str]) -> dict[str, str]:
    """What the tests have added, so that a later run does not take it for a change."""
    new = ((name, path) for name, path in itertools.islice(files, MOST_FILES) if name not in before)
    return of_files((name, path) for name, path in new if not name.endswith(CODE))


def of_loaded(path: str) -> str:
    """Of a library, a module, or a package with its data."""
    files = disk.walk(Path(path), CACHES.__contains__) if os.path.isdir(path) else [Path(path)]
    return _of_all(((os.path.relpath(file, path), file) for file in itertools.islice(files, MOST_FILES)), LARGE)


def of_environment(
    env: Mapping[str, str], job: Mapping[str, str], temporary: Sequence[Path], secrets: Secrets
) -> dict[str, str]:
    """Of the tests' variables, less the id, the node and the temporary folder that the variables of the job name."""
    own = _pattern_of_ids([platform.node(), *(job.get(name, "") for name in JOB_IDS)])
    tmpdir = Path(job.get("TMPDIR", ""))
    folders = [*temporary, tmpdir] if len(tmpdir.parts) > 2 else temporary
    digests = {}
    for name, value in secrets.masked(env).items():
        if name in SEARCHED:
            digests[f"the {SEARCHED[name]} on {name}"] = _of_search_path(env[name], SEARCHED[name], temporary)
        elif not OF_A_SESSION.fullmatch(name) and not is_secret(name, env[name]):
            entries = dict.fromkeys(value.split(":")) if name.endswith("PATH") else [value]
            digests[name] = _digest(os.fsencode(own.sub("", _without(":".join(entries), folders))))
    return digests


def _pattern_of_ids(ids: Sequence[str]) -> re.Pattern[str]:
    """An id such as 41002.server also stands for its first part, and a number may follow a letter."""
    forms = [form for each in ids for form in (each, each.partition(".")[0]) if len(form) >= SHORTEST_ID]
    words = [rf"(?<![^\W_]){re.escape(form)}(?![^\W_])" for form in forms if not form.isdecimal()]
    numbers = [rf"(?<![0-9]){form}(?![0-9])" for form in forms if form.isdecimal()]
    return re.compile("|".join([*words, *numbers]) or "(?!)")


def _of_search_path(value: str, sort: str, temporary: Sequence[Path]) -> str:
    """Of the first program or library of each name. A temporary folder's are new in each run."""
    found: dict[str, Path] = {}
    for folder in map(Path, dict.fromkeys(value.split(":"))):
        is_new = WRAPPERS in folder.parts or any(map(folder.resolve().is_relative_to, temporary))
        if is_new or not folder.is_absolute():
            continue
        with contextlib.suppress(OSError):
            for path in folder.iterdir():
                is_wanted = os.access(path, os.X_OK) if sort == "programs" else re.search(r"\.(so|a$)", path.name)
                if is_wanted and os.path.isfile(path):
                    found.setdefault(path.name, path)
    return _of_all(sorted(found.items()), START)


def _of_all(files: Iterable[tuple[str, Path]], large: int) -> str:
    total = hashlib.sha256()
    for name, path in files:
        total.update(os.fsencode(name) + b"\0")
        with contextlib.suppress(OSError):
            total.update(_content(path, large))
    return total.hexdigest()[:16]


def _without(text: str, folders: Sequence[Path]) -> str:
    for folder in sorted(map(str, folders), key=len, reverse=True):
        text = text.replace(folder, "")
    return text


def _content(path: Path, large: int = LARGE) -> bytes:
    if not path.is_file():
        return os.fsencode(os.path.relpath(path.resolve(), path.parent))
    status = path.stat()
    stamp = f"{status.st_size} {status.st_mtime_ns}".encode()
    if not os.access(path, os.R_OK):
        return stamp
    with path.open("rb") as file:
        return file.read() if status.st_size <= large else stamp + file.read(START)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
