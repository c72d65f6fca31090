"""How long suites take and how much memory they need: shipped figures, overlaid with this site's earlier runs."""

from __future__ import annotations

import contextlib
import json
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from torchgate.model.results import Outcome, Results, Status

FORMAT = 1


class Timing(NamedTuple):
    seconds: float
    memory: int  # the peak of one process, in bytes; 0 if not known


def site_file(environ: Mapping[str, str], name: str) -> Path:
    return Path(environ.get("XDG_CACHE_HOME") or "~/.cache", "torchgate", f"timings-{name}.json").expanduser()


def load(*paths: Path) -> dict[str, Timing]:
    return {name: timing for path in paths for name, timing in (_read(path) or {}).items()}


def learn(path: Path, results: Results) -> None:
    """Timings only order the work, so a file that cannot be read or written costs nothing else."""
    timings = _read(path)
    if timings is None:
        return
    measured: dict[str, Timing] = {}
    for suite in results.suites.values():
        if suite.spans and suite.status in (Status.RAN, Status.DECLINED) and not suite.tally()[Outcome.NOT_RUN]:
            seconds, memory = measured.get(suite.name, (0, 0))
            waited = sum(result.seconds for result in suite.tests.values())
            seconds += max(waited, sum(span.cpu for span in suite.spans))
            measured[suite.name] = Timing(round(seconds + 0.1, 1), max(memory, *(span.memory for span in suite.spans)))
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{uuid.uuid4()}")
        draft.write_text(json.dumps({"format": FORMAT, "suites": {**timings, **measured}}, sort_keys=True))
        draft.replace(path)


def _read(path: Path) -> dict[str, Timing] | None:
    """None if a later version of torchgate wrote the file, which must then be left alone."""
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != FORMAT:
            return None
        return {
            name: Timing(max(0.1, seconds), max(0, memory)) for name, (seconds, memory) in document["suites"].items()
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}
