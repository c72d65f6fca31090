"""Which options of run_test.py cannot be honoured. Its source is read, since running it takes a built torch.

Its own code selects the suites and prepares each one, so an option that this code reads works, also one that is new
to us. An option that only its main loop reads does nothing unless torchgate has taken it over.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from torchgate.kinds import runner_options
from torchgate.util.errors import UsageError

MAIN_LOOP = ("main", "run_tests", "parse_args")
TAKEN_OVER = (
    "continue_through_error",
    "pipe_logs",
    "verbose",
    "shard",
    "dynamo",
    "inductor",
    "no_translation_validation",
)
REFUSED = {
    "help": "it runs no test",
    "dry_run": "it runs no test; use torchgate plan",
    "coverage": "the tests of a suite that coverage starts cannot be listed",
    "cpp": "the tests of C++ programs cannot be listed; use --kind ctest",
}
IGNORED = {
    "enable_timeout": "test_timeout and suite_timeout are the limits",
    "xdoctest_command": "all doctests run",
    "bring_to_front": "the longest suites start first",
}
# What run_test.py itself passes to a suite, to retry, shard and report. Our own means replace them.
OURS = re.compile(r"-x|-f|--subprocess|--print-items|--(reruns|shard-id|num-shards|sc|scs|rs|run-parallel)=.*")
_DECLARATION = re.compile(r"""add_argument\(\s*((?:["']-[\w-]+["'],?\s*)+)""")


def review(folder: Path, args: Sequence[str], environ: Mapping[str, str]) -> list[str]:
    """Raises for an option that would leave tests uncounted. Returns warnings."""
    if environ.get("PYTORCH_COLLECT_COVERAGE"):
        raise UsageError(f"PYTORCH_COLLECT_COVERAGE cannot be used: {REFUSED['coverage']}")
    source = (folder / "run_test.py").read_text(errors="replace")
    declared, read = _declared(source), _read_outside_main_loop(source)
    own = list(itertools.takewhile("--".__ne__, args))
    warnings = [warning for arg in args[len(own) :] for warning in _for_suites(arg)]
    for at, arg in enumerate(own):
        names = list(_names(arg, declared))
        if arg.startswith("-") and not names:
            passed_on = f"{arg} is no option of this run_test.py, which passes it on to each suite"
            warnings += _for_suites(arg) or [passed_on]
        for name in names:
            if name in REFUSED:
                raise UsageError(f"run_test.py's option {arg} cannot be used: {REFUSED[name]}")
            if name == "shard":
                _check_shard(own[at + 1 : at + 3])
            if name in IGNORED or not {name, name.removeprefix("no_")} & {*read, *TAKEN_OVER}:
                why = IGNORED.get(name, "torchgate takes the place of the code that reads it")
                warnings.append(f"run_test.py's option {arg} has no effect: {why}")
    return warnings


def _for_suites(arg: str) -> list[str]:
    if OURS.fullmatch(arg):
        return [f"{arg} has no effect: torchgate itself retries, shards and goes on after a failure"]
    return runner_options.review([arg], runner_options.PYTEST)


def _declared(source: str) -> dict[str, str]:
    """Each flag, and argparse's name for its value."""
    declared = {"-h": "help", "--help": "help"}
    for declaration in _DECLARATION.findall(source):
        flags = re.findall(r"-[\w-]+", declaration)
        name = next((flag for flag in flags if flag.startswith("--")), flags[0])
        declared.update(dict.fromkeys(flags, name.lstrip("-").replace("-", "_")))
    return declared


def _read_outside_main_loop(source: str) -> set[str]:
    functions = re.split(r"^def ", source, flags=re.MULTILINE)
    others = (text for text in functions if text.partition("(")[0] not in MAIN_LOOP)
    return {name for text in others for name in re.findall(r"\boptions\.(\w+)", text)}


def _names(arg: str, declared: Mapping[str, str]) -> Iterator[str]:
    """argparse also takes the start of a long flag, and short ones that are run together."""
    flag = arg.partition("=")[0]
    if flag in declared:
        yield declared[flag]
    elif flag.startswith("--"):
        yield from {name for each, name in declared.items() if each.startswith(flag)}
    elif flag[:2] in declared:
        letters = flag[1:] if all(f"-{letter}" in declared for letter in flag[1:]) else flag[1]
        yield from {declared[f"-{letter}"] for letter in letters}


def _check_shard(words: Sequence[str]) -> None:
    """Before the build, a number may still be a variable of the shell."""
    numbers = [int(word) for word in words if re.fullmatch("-?[0-9]{1,9}", word)]
    if len(words) < 2 or (len(numbers) == 2 and not 0 < numbers[0] <= numbers[1]):
        raise UsageError(f"--shard {' '.join(words)} names no shard; write it as in --shard 1 4, counting from 1")
