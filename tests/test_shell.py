"""A printed command has no control character, and the shell reads it back as the same words."""

import os
import random
import subprocess
from dataclasses import replace

from torchgate.formats.reports import commands
from torchgate.tools.rerun import target
from torchgate.util import shell

from tests.formats.test_reports import results


def words_of(line):
    assert line.isprintable()
    printed = subprocess.run(["bash", "-c", f"printf '%s\\0' {line}"], capture_output=True, check=True).stdout
    return [os.fsdecode(word) for word in printed.split(b"\0")[:-1]]


def test_bash_reads_any_word_back():
    chance = random.Random(0)
    words = ["".join(chance.choices("a7 '\"\\$`!*\n\t\x1b\x7f\x9bé\u202e\udcff", k=size % 7)) for size in range(300)]
    assert words_of(shell.join(words)) == words


def test_a_rerun_command_finds_its_folder_suite_and_test():
    made = results(**{f"test_\x1b[{n}m": {"T.test_\x1b[2J": "failed", "T.test_\x1b[1J": "failed"} for n in (1, 2)})
    made.origin = replace(made.origin, folder="/a\x1b[31m\nb")
    for suite in made.suites.values():
        for test in suite.tests:
            _, _, folder, name = words_of(commands.rerun(made, suite, test))
            assert (folder, target.find(made, name)) == (made.origin.folder, (suite, test))
