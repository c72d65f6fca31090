"""How a build was tested. Every report shows these lines."""

from __future__ import annotations

from torchgate.formats.reports import wording
from torchgate.model import untested
from torchgate.model.results import FIRST_VERSION, SECOND_VERSION, Results
from torchgate.model.verdict import plural, some
from torchgate.worker.kernel_faults import KERNELS

TITLE = "How it was tested"


def describe(results: Results) -> dict[str, str]:
    """A line of plain text for each label. What does not apply to these results is left out."""
    lines = {
        "Run": run(results),
        "Tests": _selection(results),
        "Sample": _sample(results),
        "Reused": _reused(results),
        "Smoke checks": _smoke_checks(results),
        "Build": wording.machine(results),
    }
    return {label: line for label, line in lines.items() if line}


def nodes(results: Results) -> list[str]:
    """Those that ran tests, or else the one on which the run started."""
    names = {result.node for suite in results.suites.values() for result in suite.tests.values()}
    return sorted(names - {""}) or list(filter(None, [results.origin.node]))


def run(results: Results) -> str:
    origin, names = results.origin, nodes(results)
    if not origin.version:
        return "not by torchgate, so the date and the node are not known"
    is_old = origin.version in (FIRST_VERSION, SECOND_VERSION)
    version = f"{SECOND_VERSION} or older" if is_old else origin.version
    date = f"started {_date(origin.started)}" if origin.started else "date not recorded"
    if not names:
        return f"torchgate {version}, {date}, node not recorded"
    where = f"node {names[0]}" if len(names) == 1 else f"{len(names)} nodes: {some(names)}"
    return f"torchgate {version}, {date}, on {where}"


def _date(iso: str) -> str:
    return iso.replace("T", " ")


def _selection(results: Results) -> str:
    selection = results.selection
    if results.origin.kind == "kernels":
        return "only the kernel check, and none of PyTorch's own suites"
    if not selection.names:
        return ""
    suites = f"{len(untested.chosen_suites(results))} of {plural(len(set(selection.names) - {KERNELS}), 'suite')}"
    parts = [suites, wording.share(results)]
    if any(selection.tests) or selection.filter:
        parts.append("with a filter on their tests")
    if KERNELS in selection.names:
        is_checked = results.kernel_check and results.kernel_check.tests
        parts.append("with the kernel check" if is_checked else "without the kernel check")
    profile = f"profile {selection.profile}: " if selection.profile else ""
    return profile + ", ".join(filter(None, parts))


def _sample(results: Results) -> str:
    if not (sample := results.sample):
        return ""
    return (
        f"{sample['tests']} of about {sample['of']} tests, from {sample['suites']} of {sample['of_suites']} suites, "
        f"for a budget of {sample['budget']:.10g} s with seed {sample['seed']}"
    )


def _reused(results: Results) -> str:
    origin = results.origin
    if not origin.version or results.reused is None:
        return ""
    parts = ["the build"] if origin.build_is_reused else []
    if results.reused:
        parts.append(plural(results.reused, "test result"))
    reused = f"{' and '.join(parts)} of an earlier run" if parts else "nothing"
    return f"{reused}; resumed {_date(origin.resumed)}" if origin.resumed else reused


def _smoke_checks(results: Results) -> str:
    if results.smoke:
        return wording.smoke_counts(results.smoke)
    is_of_pytorch = results.origin.version and results.origin.kind in ("pytorch", "kernels")
    return "none have run; torchgate smoke runs them" if is_of_pytorch else ""
