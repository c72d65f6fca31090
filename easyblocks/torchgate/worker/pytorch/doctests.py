"""A suite with a test for each example that xdoctest finds, in place of the one call that run_test.py makes."""

from __future__ import annotations

import json
import sys
import unittest
from typing import Any, Callable


def _as_test(example: Any) -> Callable[[unittest.TestCase], None]:
    def test(self: unittest.TestCase) -> None:
        if example.is_disabled() or example.run(on_error="raise")["skipped"]:
            self.skipTest("switched off by a directive")

    return test


def _main(package: str, config: dict[str, Any], search: dict[str, Any]) -> None:
    from xdoctest import core

    tests = {}
    for example in core.parse_doctestables(package, **search):
        example.mode = "native"
        example.config.update(config)
        tests[f"test_{example.modname}.{example.callname}:{example.num}"] = _as_test(example)
    suite = unittest.TestSuite(map(type("Doctest", (unittest.TestCase,), tests), tests))  # in xdoctest's order
    sys.exit(not unittest.TextTestRunner(verbosity=2).run(suite).wasSuccessful())


if __name__ == "__main__":
    del sys.path[0]
    _main(*json.loads(sys.argv[1]))
