import re
import shlex
import subprocess
import sys

import docutils.core
import docutils.nodes
import pytest
from torchgate import cli
from torchgate.pipeline import smoke

from tests.support.eb import EASYCONFIG, passed
from tests.support.harness import ROOT, torchgate

ONLY_FOR_SPHINX = [ROOT / "docs/index.rst", ROOT / "docs/changelog.rst"]
PAGES = sorted({*ROOT.glob("*.rst"), *ROOT.glob("docs/*.rst")} - set(ONLY_FOR_SPHINX))
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def parse(path):
    return docutils.core.publish_doctree(path.read_text(), settings_overrides={"halt_level": 2})


def anchors_on_github(path):
    titles = (title.astext().lower() for title in parse(path).findall(docutils.nodes.title))
    return {re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles}


def examples(page, language):
    blocks = parse(ROOT / page).findall(docutils.nodes.literal_block)
    return [block.astext() for block in blocks if language in (block["classes"] or [None])]


@each_page
def test_a_page_renders_and_its_links_lead_somewhere(page):
    for link in parse(page).findall(docutils.nodes.reference):
        file, _, section = link.get("refuri", "").partition("#")
        if "://" not in file:
            assert (page.parent / file).exists()
            assert not section or section in anchors_on_github(page.parent / file)


def test_the_readme_links_to_each_page():
    links = {link.get("refuri") for link in parse(ROOT / "README.rst").findall(docutils.nodes.reference)}
    assert {str(page.relative_to(ROOT)) for page in PAGES} - links == {"README.rst"}


def test_the_site_builds_without_warnings_and_its_links_lead_somewhere(tmp_path):
    command = [sys.executable, "-m", "sphinx", "-W", "-n", "-q", ROOT / "docs", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    pages = {page.name: page.read_text() for page in tmp_path.glob("*.html")}
    assert 'href="judging.html#wrong-results"' in pages["changelog.html"]
    for name, text in pages.items():
        for file, section in re.findall(r'<a [^>]*href="([^":#]*)(?:#([^"]*))?"', text):
            assert (tmp_path / (file or name)).exists() and not file.endswith(".rst"), (name, file)
            assert not section or f'id="{section}"' in pages[file or name], (name, file, section)


def test_the_source_names_only_pages_that_exist():
    files = [*ROOT.glob("easyblocks/**/*.py"), *ROOT.glob("benchmarks/**/*.py")]
    named = {page for file in files for page in re.findall(r"docs/\w+\.rst", file.read_text())}
    assert named and [page for page in named if not (ROOT / page).exists()] == []


@each_page
def test_its_commands_rule_files_and_parameters_are_valid(page, tmp_path):
    for line in "\n".join(examples(page, None)).splitlines():
        if line.startswith("torchgate ") and page.name != "reference.rst":
            assert cli._parser().parse_args(shlex.split(line.partition(">")[0])[1:]).command
    files = {f"{number}.toml": text for number, text in enumerate(examples(page, "toml"))}
    snippets = (text for text in examples(page, "python") if "def " not in text)
    files |= {f"{n}.eb": f"{EASYCONFIG}easyblock = 'Ours'\n{text}" for n, text in enumerate(snippets)}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        assert torchgate("check", tmp_path / name).stdout == "0 findings in 1 file\n"


def test_every_smoke_check_is_in_the_manual():
    assert [name for name in smoke.CHECKS if f"``{name}``" not in (ROOT / "docs/smoke.rst").read_text()] == []


def test_the_tutorial_ends_with_a_module_that_was_built_and_tested_once(site):
    site.add(name="test_b", test_2="count('test'); self.fail()")
    more = "max_failed_tests = test_retries = 0\npreinstallopts = 'echo build >> $STATE/calls && '"
    site.easyconfig(more).rename(site.folder / "PyTorch-2.6.0-foss-2024a.eb")
    lines = "\n".join(examples("docs/tutorial.rst", "sh"))
    script = f'eb() {{ {shlex.join(site.command())} "$@"; }}\n' + re.sub(r"# exits with 1", "&& exit 9", lines)
    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=site.folder,
        env=site.env | {"EASYBUILD_PREFIX": f"{site.folder}/prefix"},
        capture_output=True,
        text=True,
    )
    assert "nothing to compile" in passed(done)
    assert (site.calls(), site.outcomes()["T.test_2"]) == (["build", "test"], "skipped")
    assert "T.test_2" in (site.folder / "results.html").read_text() and not list(
        site.folder.glob("prefix/*/.torchgate")
    )


def test_the_hook_and_the_subclass_work(site):
    site.add(name="test_hub", test_2="self.fail()")
    site.add(name="test_b", test_3="count('try'); self.fail()")
    hook, subclass = examples("docs/site.rst", "python")
    hooks, own = site.write("../../hooks.py", hook), site.write("../../own/pytorch.py", subclass)
    passed(site.eb(site.easyconfig(), f"--hooks={hooks}", f"--include-easyblocks={own}"))
    assert (site.outcomes(), site.calls()) == ({"T.test_1": "passed", "T.test_3": "failed"}, ["try"] * 5)
    assert (site.installed / "easybuild/reprod/easyblocks/pytorch.py").read_text() == own.read_text()


def test_the_demo_runs_pip_once_for_two_prefixes(tmp_path):
    pip = ["sh", "-c", 'echo called; mkdir -p "${0#--prefix=}/lib"; echo torch > "${0#--prefix=}/lib/name"']
    command = [ROOT / "scripts/install-once.sh", tmp_path / "the wheel", *pip]
    prefixes = [tmp_path / "tests", tmp_path / "module"]
    printed = [subprocess.check_output([*command, f"--prefix={prefix}"], text=True) for prefix in prefixes]
    assert printed == ["called\n", ""]
    assert [(prefix / "lib/name").read_text() for prefix in prefixes] == ["torch\n", "torch\n"]
