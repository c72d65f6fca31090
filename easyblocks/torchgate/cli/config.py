"""Show whether eb will use torchgate, the settings, and the cache.

For each setting, it shows the file or variable that sets it.
It exits with 1 if eb will not use torchgate.

Example:
  torchgate config PyTorch-2.6.0-foss-2024a.eb --eb=--use-entrypoints
"""

import os
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from torchgate.cli import common
from torchgate.config import host, settings
from torchgate.config.rules import conditions, files
from torchgate.formats.reports.wording import printable
from torchgate.store import cache
from torchgate.tools import eb_setup, site_report
from torchgate.util.errors import UsageError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("easyconfig", nargs="?", type=Path, metavar="EASYCONFIG", help="also use its settings")
    parser.add_argument("--eb", default="", metavar="TEXT", help="the options that you give eb, as in --eb='--robot'")
    common.add_assume(parser.add_argument)


def main(options: Namespace) -> int:
    args, assumed = settings.words(options.eb), conditions.assumptions(options.assume)
    configuration, facts, easyblock = files.load(os.environ), host.Facts(software="PyTorch", **host.cpu_facts()), None
    if options.easyconfig:
        recipe, values = common.read_easyconfig(eb_setup.find(options.easyconfig, args))
        configuration, facts = recipe.add_to(configuration), recipe.facts
        easyblock = values.get("easyblock") or f"EB_{values['name']}"
    facts = replace(facts, **assumed)
    try:
        is_used, lines = eb_setup.uses_torchgate(args, easyblock)
    except UsageError as error:
        is_used, lines = False, [str(error)]
    sections = {
        f"eb will {'' if is_used else 'NOT '}use torchgate for {facts.software}": lines,
        "Settings": list(site_report.values(configuration, facts)),
        "Settings that do not apply here": list(site_report.undecided(configuration, facts)),
        "Rules, without those of the catalogue": list(site_report.rules(configuration, facts)),
    }
    for folder in site_report.caches(configuration, args):
        sections[f"The cache {folder}"] = list(map(site_report.entry, cache.entries(folder))) or ["It is empty."]
    texts = ("\n  ".join(map(printable, [f"{title}:", *lines])) for title, lines in sections.items() if lines)
    print("\n\n".join(texts))
    return common.ACCEPTED if is_used else common.REJECTED
