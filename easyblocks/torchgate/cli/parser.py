"""An argument parser whose errors take one line, and name the nearest command or option."""

from __future__ import annotations

import argparse
import itertools
import re
import sys
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

from torchgate.util.errors import UsageError, refuse_unknown, unknown

TAKE_OPTIONS = ("--args", "--eb", "--slurm-options")  # their values are options of other programs


class Parser(argparse.ArgumentParser):
    def __init__(self, text: str, **keywords: Any) -> None:
        """The text is a description, and then examples."""
        description, title, examples = text.partition("Example")
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(description=description, epilog=title + examples, formatter_class=formatter, **keywords)
        self.commands: Collection[str] = ()

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        words = sys.argv[1:] if args is None else list(args)
        if self.commands and words and not words[0].startswith("-"):
            refuse_unknown("command", words[:1], self.commands)
        self._refuse_unknown_options(words[:1] if self.commands else words)
        return super().parse_known_args(words, namespace)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")

    def _refuse_unknown_options(self, words: Sequence[str]) -> None:
        """This comes before parsing. For a mistyped --out, argparse would only say that --out is missing."""
        options = self._option_string_actions
        for before, word in zip(["", *words], itertools.takewhile("--".__ne__, words)):
            if not re.fullmatch(r"--?[A-Za-z]\S*", word):
                continue
            if before in TAKE_OPTIONS and before in options:
                self.error(f"write {before}={word}, because the value starts with a dash")
            name = word.partition("=")[0]
            if not any(option.startswith(name) for option in options):  # an option may be abbreviated
                self.error(str(unknown("option", name, options.keys() - {"-h"})))
