"""Remove old builds and results from the cache.

It exits with 1 if something could not be removed.

Example:
  torchgate prune --days 30 --dry-run
"""

import os
import sys
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from torchgate.cli.common import ACCEPTED, REJECTED
from torchgate.config import settings
from torchgate.config.rules import files
from torchgate.formats.reports.wording import printable
from torchgate.store import cache
from torchgate.tools import site_report
from torchgate.util.errors import UsageError, prefixed


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("cache", nargs="?", type=Path, metavar="CACHE", help="a cache folder (default: those of eb)")
    parser.add_argument("--days", required=True, metavar="N", help="keep what was used in the last N days")
    parser.add_argument("--dry-run", action="store_true", help="only show what would be removed")


def main(options: Namespace) -> int:
    with prefixed("--days"):
        oldest = time.time() - settings.count(options.days) * site_report.DAY
    if options.cache and not options.cache.is_dir():
        raise UsageError(f"there is no folder {options.cache}")
    if not (folders := [options.cache] if options.cache else site_report.caches(files.load(os.environ))):
        raise UsageError("no cache is set, and eb has kept no build; give the folder to prune")
    entries = [entry for folder in folders for entry in cache.entries(folder)]
    removed = [_remove(entry, options.dry_run) for entry in entries if cache.last_use(entry) < oldest]
    print(f"{sum(removed)} of {len(entries)} {'would be removed' if options.dry_run else 'removed'}")
    return ACCEPTED if all(removed) else REJECTED


def _remove(entry: Path, dry_run: bool) -> bool:
    try:
        what = site_report.entry(entry)
        if not dry_run:
            cache.remove(entry)
    except (UsageError, OSError) as error:
        print(f"torchgate: not removed: {printable(str(error))}", file=sys.stderr)
        return False
    print(printable(what))
    return True
