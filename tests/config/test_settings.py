"""A setting's option, variable, site key, parameter and rows in the manual all follow its one declaration."""

import re

import docutils.core
import docutils.nodes
import pytest
from torchgate import cli
from torchgate.cli import common
from torchgate.config import recipe, settings
from torchgate.config.rules.model import Layer, parse_override
from torchgate.config.settings import SETTINGS, Settings
from torchgate.eb import parameters
from torchgate.model.results import Limits

from tests.support.harness import ROOT

REQUIRED = {"run": ["--source=.", "--out=."], "plan": [], "smoke": [], "verify": [], "report": ["."]}
EXAMPLES = ["7", "core", "slurm", "sh", "lapack"]


def table(heading):
    """For each name in the first column: the cells of its row."""
    tables = docutils.core.publish_doctree((ROOT / "docs/reference.rst").read_text()).findall(docutils.nodes.table)
    _, *rows = next(each for each in tables if each.astext().split()[0] == heading).findall(docutils.nodes.row)
    cells = [[" ".join(cell.astext().split()) for cell in row] for row in rows]
    return {name: row for row in cells for name in re.findall(r"\w+", row[0])}


def documents_the_default(setting, text):
    if setting.default in (None, ()):
        return text in ("", setting.default_text)
    return setting.convert(text) == setting.default == setting.convert(setting.default_text or text)


def example(setting):
    if setting.convert is settings.switch:
        return str(not setting.default), not setting.default
    for text in EXAMPLES:
        try:
            return text, setting.convert(text)
        except settings.UsageError:
            continue
    pytest.fail("add a value that this setting takes to EXAMPLES")


def test_the_reference_has_each_setting_with_its_default_and_any_unusual_option():
    rows = table("Setting")
    assert rows.keys() == SETTINGS.keys()
    for name, (_, parameter, default, meaning) in rows.items():
        assert documents_the_default(SETTINGS[name], default), name
        assert parameter.removesuffix(" †") == SETTINGS[name].parameter
        assert SETTINGS[name].option in meaning
        assert ("For eb only" in meaning) == (not SETTINGS[name].commands), name


def test_the_reference_has_each_parameter_and_marks_those_only_for_pytorch():
    cells = [row[1] for row in table("Setting").values() if row[1]] + [row[0] for row in table("Parameter").values()]
    names = {cell.removesuffix(" †") for cell in cells}
    assert names == {*parameters.declarations(), *parameters.STOCK, "allow_extra_failures"}
    assert {cell for cell in cells if "†" not in cell} == parameters.generic_declarations().keys()


def test_the_synopsis_of_report_has_each_limit_and_results_hold_it():
    synopsis = re.search(r"torchgate report (.*?)torchgate", (ROOT / "docs/reference.rst").read_text(), re.DOTALL)[1]
    assert set(re.findall(r"--[\w-]+", synopsis)) == {"--format", "--baseline", *map(settings.option, settings.LIMITS)}
    assert Limits(**Settings().limits()) == Limits()


@pytest.mark.parametrize("name", SETTINGS)
def test_every_way_to_give_a_setting_gives_the_same_value(name):
    setting = SETTINGS[name]
    text, value = example(setting)
    given = [
        settings.from_environment({f"TORCHGATE_{name.upper()}": text}),
        parse_override({name: text}, Layer.SITE, "site").values,
    ]
    if setting.parameter:
        given.append(recipe.parse({setting.parameter: text}, {}, "a.eb", is_pytorch=False).override.values)
    for command in [*setting.commands, *["report"] * bool(setting.limit)]:
        words = [command, *REQUIRED[command], settings.option(name), *[text] * bool(setting.metavar)]
        given.append(common.given_settings(cli._parser().parse_args(words)))
    assert given == [{name: value}] * len(given)
