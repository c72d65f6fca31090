"""The outcomes of the smoke checks. Pure."""

from __future__ import annotations

from collections.abc import Sequence

from torchgate.model.results import SmokeCheck

PASSED, FAILED, WARNING, SKIPPED = STATES = "passed", "failed", "warning", "skipped"


def outcome(name: str, state: str, detail: str) -> SmokeCheck:
    return SmokeCheck(name=name, state=state, detail=detail, speeds={})


def failed(checks: Sequence[SmokeCheck]) -> list[SmokeCheck]:
    return [check for check in checks if check["state"] == FAILED]


def word(checks: Sequence[SmokeCheck]) -> str:
    return "failed" if failed(checks) else "accepted"


def noteworthy(checks: Sequence[SmokeCheck]) -> list[SmokeCheck]:
    """The failures, the warnings, and then the speeds."""
    warnings = [check for check in checks if check["state"] == WARNING]
    return [*failed(checks), *warnings, *(check for check in checks if check["state"] == PASSED and check["speeds"])]
