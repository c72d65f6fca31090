"""Say whether eb will use torchgate here, where each setting comes from, and what the cache holds."""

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
    parser.add_argument("easyconfig", nargs="?", type=Path, metavar="EASYCONFIG", help="default: any of PyTorch's")
    parser.add_argument("--eb", default="", metavar="TEXT", help="the options that eb would get, as --eb='--robot'")
    parser.add_argument("--assume", action="append", default=[], metavar="KEY=VALUE", help="a fact for the conditions")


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
        "Settings that are not in force here": list(site_report.undecided(configuration, facts)),
        "Rules, apart from the catalogue's": list(site_report.rules(configuration, facts)),
    }
    for folder in site_report.caches(configuration, args):
        sections[f"The cache {folder}"] = list(map(site_report.entry, cache.entries(folder))) or ["It holds nothing."]
    texts = ("\n  ".join(map(printable, [f"{title}:", *lines])) for title, lines in sections.items() if lines)
    print("\n\n".join(texts))
    return common.ACCEPTED if is_used else common.REJECTED
