"""A skip patch for a run's failures, for sites that do not run the plugin.

Most test names are generated and stand in no file, so the patch marks tests by name once their classes exist.
"""

from __future__ import annotations

import ast
import difflib
import functools
import getpass
import hashlib
import re
import textwrap
from collections import defaultdict
from pathlib import Path

from torchgate.config.rules.conditions import release
from torchgate.formats.reports.wording import machine, printable, why_broken
from torchgate.kinds import pytorch
from torchgate.model.results import Results
from torchgate.tools.suggest import remedies, rules
from torchgate.util.errors import UsageError

BLOCK = """\
# Tests that are known to fail. Their classes may be generated, and absent on other machines.
import unittest as _unittest
for _cls, _test, _reason in [
{}]:
    if hasattr(globals().get(_cls), _test):
        setattr(globals()[_cls], _test, _unittest.skip(_reason)(getattr(globals()[_cls], _test)))

"""
_DEVICE = re.compile(r"(CPU|CUDA|META|XPU|MPS|LAZY)$")


def write(results: Results, source: Path, folder: Path) -> tuple[list[str], list[str]]:
    """Returns the lines for an easyconfig, and the failures that the patch cannot reach."""
    tests = pytorch.PyTorch().folder(source)
    version = release(results.origin.facts.get("pytorch") or pytorch.tree_version(tests) or "")
    if not version:
        raise UsageError(f"neither the results nor {tests.parent}/version.txt say which PyTorch this is")
    entries, refused = _entries(results, tests)
    if not entries:
        return [], refused
    diffs = "".join(_diff(path, tests.parent, each) for path, each in sorted(entries.items()))
    content = (_header(results, version, entries) + diffs).encode(errors="surrogateescape")
    checksum = hashlib.sha256(content).hexdigest()
    suffix = hashlib.sha256(ascii(diffs).encode()).hexdigest()[:6]
    path = folder / f"PyTorch-{version}_skip-failing-tests-{suffix}.patch"
    with path.open("xb") as file:
        file.write(content)
    return [
        f"# Wrote {path}. Add to the end of the easyconfig's patches:",
        f"    '{path.name}',",
        "# and to the end of its checksums:",
        f"    {{'{path.name}':\n     '{checksum}'}},",
    ], refused


Entry = tuple[str, str, str]  # class, test, reason


def _entries(results: Results, folder: Path) -> tuple[dict[Path, list[Entry]], list[str]]:
    entries: dict[Path, list[Entry]] = defaultdict(list)
    refused = list(rules.unskippable(results))
    refused += [f"{suite.label}: it is broken: {why_broken(suite)}" for suite in remedies.broken(results)]
    messages = {
        (suite.name, test): result.message
        for suite in results.suites.values()
        for test, result in suite.tests.items()
        if result.has_failed
    }
    for (suite, remedy), tests in remedies.of_tests(results).items():
        for test in tests:
            try:
                if remedy.objection:
                    raise UsageError(remedy.objection)
                if re.search(r"\b(setUp|tearDown)(Class|Module)\b", f"{test} {messages[suite, test]}"):
                    raise UsageError("it fails in a fixture, which also runs when the test is skipped")
                cls, method = _split(test)
                entries[_defining_file(folder, suite, cls, messages[suite, test])].append(
                    (cls, method, printable(remedy.reason))
                )
            except UsageError as why:
                refused.append(f"{suite} {test}: {why}")
    return entries, refused


def _split(test: str) -> tuple[str, str]:
    cls, _, method = test.partition(".")
    if not cls.isidentifier() or not method or not method.isprintable() or re.search(r"\]$|#[0-9]+$|0x\.\.\.", method):
        raise UsageError("a patch can skip only a method of a class that has the same name in each run")
    return cls, method


def _defining_file(folder: Path, suite: str, cls: str, traceback: str) -> Path:
    """The file in which the class exists by the time that the main block starts."""
    path, name = folder / f"{suite}.py", f"(?:{cls}|{_DEVICE.sub('', cls)})"
    before, main = _parts(path) if path.is_file() else ("", "")
    if re.search(r"instantiate_|copy_tests", main):
        raise UsageError("its suite generates tests in its main block")
    if re.search(rf"^ *class {name}\b|\bimport (\([^)]*|[^\n]*)\b{name}\b|^ *{name} = ", before, re.MULTILINE):
        return path
    files = [file for file, classes in _classes(folder).items() if cls in classes]
    files = [file for file in files if str(file.relative_to(folder)) in traceback] or files
    if len(files) != 1:
        raise UsageError(f"{'several files' if files else 'no files'} of the test folder define {cls}")
    return files[0]


@functools.lru_cache(maxsize=1)
def _classes(folder: Path) -> dict[Path, list[str]]:
    texts = ((file, file.read_text(errors="replace")) for file in folder.rglob("*.py"))
    return {file: re.findall(r"^class (\w+)", text, re.MULTILINE) for file, text in texts}


@functools.lru_cache(maxsize=16)
def _parts(path: Path) -> tuple[str, str]:
    """A file's text before its main block, and from there on."""
    raw = path.read_bytes()
    try:
        statements = ast.parse(raw).body
    except SyntaxError as error:
        raise UsageError(f"this Python cannot read {path.name}: {error.msg}") from None
    mains = [each for each in statements if isinstance(each, ast.If) and "__main__" in ast.unparse(each.test)]
    lines = _lines(raw.decode(errors="surrogateescape"))
    at = mains[-1].lineno - 1 if mains else len(lines)
    return "".join(lines[:at]), "".join(lines[at:])


def _lines(text: str) -> list[str]:
    return re.findall(r".*\n|.+", text)


def _diff(path: Path, root: Path, entries: list[Entry]) -> str:
    before, main = _parts(path)
    block = BLOCK.format("".join(f"    ({', '.join(map(rules.quote, entry))}),\n" for entry in dict.fromkeys(entries)))
    name = path.relative_to(root)
    changed = before.removesuffix("\n") + "\n" + block + main
    lines = difflib.unified_diff(_lines(before + main), _lines(changed), f"a/{name}", f"b/{name}")
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def _header(results: Results, version: str, entries: dict[Path, list[Entry]]) -> str:
    title = textwrap.wrap(printable(f"Skip tests that fail on: {machine(results) or version}"), 100)
    # Quoted, so that neither patch nor patches.read takes a reason for a diff line or a header field.
    reasons = dict.fromkeys(f"> {reason}" for each in entries.values() for *_, reason in each)
    return "\n".join([*title, *reasons, "", f"Author: {getpass.getuser()}", f'When: pytorch = "=={version}"', "", ""])
