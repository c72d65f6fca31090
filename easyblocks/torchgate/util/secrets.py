"""Decides what looks like a secret, and takes secrets out of what is stored or published."""

from __future__ import annotations

import functools
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from torchgate.worker.messages import hide_ends

MARK = "[hidden]"
SHORTEST = 6  # a value such as "1" is everywhere, and says nothing
_NAME = re.compile(
    r"KEY(?!WORD|BOARD|MAP)|TOKEN(?!IZER)|SECRET|PASS(W|PHRASE)|CREDENTIAL|AUTH(?!OR(?!I))|LICEN[CS]E|COOKIE"
    r"|PRIVATE(?!USE)|_(PAT|PWD)$"
    r"|^(?!(PY)?TORCH|TRITON).*PASS(_|$)"  # but not a compiler's pass
)
# NAME=VALUE anywhere, as in a command or a URL's query, --NAME VALUE, and JSON's "NAME": "VALUE".
_ASSIGNMENT = r"""(?<![\w-])(?=(?:--([\w-]+) +(?![ -])|([\w-]+)(?:=|": *(?=")))(?:"([^"]*)"|'([^']*)'|({})))"""
_IN_COMMAND = re.compile(_ASSIGNMENT.format(r"""[^\s"'&;$-][^\s"'&;]*"""))
_IN_VALUE = re.compile(_ASSIGNMENT.format(r"""(?:[^\s"'&;]|[&;](?![\w-]+=|\s|$))+"""))
_SHAPES = re.compile(
    r"://([^\s/:@]{16,})@|\b(?:Bearer|Basic) +([\w.~+/=-]{8,})"
    r"|\b((?:gh[opsur]_|hf_|AKIA|ASIA)[A-Za-z0-9]{16,}|(?:github_pat_|glpat-|xox[abpr]-|eyJ)[\w.-]{16,})"
)
_SWITCH = re.compile(r"[0-9]*|true|false|on|off|yes|no", re.IGNORECASE)
# A URL's password may have a / or an @ that is not escaped. Digits before a / are a port.
_LOGIN = re.compile(r"(://[^\s/:@]*):(?![0-9]+/)((?:(?!://)\S)+)@")
_EXPANSION = re.compile(r"\$([A-Z_]{2}|[({])")
_CUTS = re.compile(r"(\n|\.\.\.)")
_RANDOM_WORD = re.compile(r"[A-Za-z0-9]{24,}")
_VARIABLE_MARK = re.compile(r"\[hidden \$(\w+)\]")


def is_secret(name: str, value: str) -> bool:
    """By the name of a variable or an option. A path, such as that of a key's file, is none."""
    return _has_secret_name(name) and len(value) >= SHORTEST and not (value[0] == "/" and os.path.exists(value))


def _has_secret_name(name: str) -> bool:
    return bool(_NAME.search(name.upper().replace("-", "_")))


def _is_short_secret(name: str, value: str) -> bool:
    """One that is too short to be looked for in a text."""
    return _has_secret_name(name) and len(value) < SHORTEST and not _SWITCH.fullmatch(value)


def _within(text: str, assignment: re.Pattern[str]) -> dict[str, str]:
    """The secrets in a text, with their marks."""
    marks = {"".join(groups): MARK for groups in _SHAPES.findall(text)}
    for start, password in _LOGIN.findall(text):
        marks.update({password: MARK} if len(password) >= SHORTEST else {f"{start}:{password}@": f"{start}:{MARK}@"})
        if len(narrow := password.partition("@")[0]) >= SHORTEST:  # in case the last @ is in the path
            marks[narrow] = MARK
    for option, variable, *quoted in assignment.findall(text):
        value = "".join(quoted)
        if _EXPANSION.match(value):
            continue
        if is_secret(option or variable, value):
            marks[value] = MARK
        elif _is_short_secret(variable, value):
            marks[f"{variable}={value}"] = f"{variable}={MARK}"
    return marks


def _options(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The name and the value of each. The arguments are already split, so any character may be in a value."""
    for argument, following in zip(arguments, [*arguments[1:], "--"]):
        name, equals, value = argument.partition("=")
        if re.fullmatch(r"--[\w-]+", name) and (equals or not following.startswith("-")):
            yield name, value if equals else following


def _random_words(value: str) -> list[str]:
    words = [] if value.startswith("/") else _RANDOM_WORD.findall(value)
    return [word for word in words if not word.isalpha()]


def find(
    environ: Mapping[str, str],
    given: Iterable[Mapping[str, str]] = (),
    commands: Iterable[str] = (),
    arguments: Sequence[str] = (),
) -> Secrets:
    """In the environment, in the variables that were given for the tests alone, in shell commands and in arguments.

    A long random word is too common in the environment to mean anything. Its mark has a digest, so that a change shows.
    """
    marks: dict[str, str] = {}
    own = [item for variables in given for item in variables.items()]
    for _, value in own:
        for word in _random_words(value):
            marks[word] = f"[hidden {hashlib.sha256(word.encode()).hexdigest()[:8]}]"
    for text in (*environ.values(), *(value for _, value in own), *arguments):
        marks.update(_within(text, _IN_VALUE))
    for text in commands:
        marks.update(_within(text, _IN_COMMAND))
    marks.update({value: MARK for name, value in (*own, *_options(arguments)) if is_secret(name, value)})
    marks.update({value: f"[hidden ${name}]" for name, value in environ.items() if is_secret(name, value)})
    return Secrets(marks)


def has_mark(text: str) -> bool:
    return MARK[:-1] in text


def restore(text: str, environ: Mapping[str, str]) -> str:
    """Put back the secrets that came from variables, as far as those are set."""
    return _VARIABLE_MARK.sub(lambda mark: environ.get(mark[1], mark[0]), text)


class Secrets:
    def __init__(self, marks: Mapping[str, str], shortest: int = SHORTEST) -> None:
        """Each value with the text that takes its place. It is also known by each of its lines, and as repr has it."""
        self.marks: dict[str, str] = {}
        for value, mark in marks.items():
            lines = [line.strip() for line in value.splitlines() if len(line.strip()) >= shortest]
            self.marks.update({form: mark for line in lines for form in (repr(line)[1:-1], line)})
        self.marks = {form: self.marks[form] for form in sorted(self.marks, key=len, reverse=True)}
        self._pattern = re.compile("|".join(map(_whole, self.marks)) or "(?!)")
        self.hide_cut = functools.lru_cache(maxsize=1024)(self._hide_cut)

    def hide(self, text: str) -> str:
        return self._pattern.sub(lambda found: self.marks[found[0]], text) if self.marks else text

    def _hide_cut(self, text: str) -> str:
        """Also the parts of a value that a line's end or an ellipsis has cut."""
        pieces = _CUTS.split(self.hide(text))
        return "".join(hide_ends(piece, self.marks, MARK) for piece in pieces)

    def masked(self, variables: Mapping[str, str]) -> dict[str, str]:
        """With marks in place of the secrets."""
        return {name: MARK if _is_short_secret(name, value) else self.hide(value) for name, value in variables.items()}

    def without(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Those that can be kept as they are."""
        masked = self.masked(variables)
        return {name: value for name, value in variables.items() if masked[name] == value and not _random_words(value)}


def _whole(form: str) -> str:
    """Digits within a longer number are no secret, and hiding them would change a failure's figures."""
    return rf"(?<![0-9.]){form}(?![0-9]|\.[0-9])" if form.isdecimal() else re.escape(form)
