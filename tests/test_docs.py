import docutils.core
import docutils.nodes
import pytest

from tests.harness import ROOT


@pytest.mark.parametrize("page", [ROOT / "README.rst", *sorted(ROOT.glob("docs/*.rst"))], ids=lambda page: page.name)
def test_a_page_renders_and_its_links_lead_somewhere(page):
    def parse(path):
        return docutils.core.publish_doctree(path.read_text(), settings_overrides={"halt_level": 2})

    for link in parse(page).findall(docutils.nodes.reference):
        file, _, section = link.get("refuri", "").partition("#")
        if "://" not in file:
            assert (page.parent / file).exists()
            assert not section or section in parse(page.parent / file).ids
