"""Sphinx's settings. The pages link to each other's .rst files, so that the links also work on GitHub."""

import re

from docutils import nodes
from torchgate import __version__

project = "torchgate"
release = __version__
highlight_language = "text"
html_show_copyright = False
html_theme_options = {"page_width": "1200px"}

LINK_TO_PAGE = re.compile(r"(?:docs/)?(?P<page>\w+)\.rst(?P<section>#.*)?")


def link_to_built_pages(app, doctree, docname):
    for link in doctree.findall(nodes.reference):
        match = LINK_TO_PAGE.fullmatch(link.get("refuri", ""))
        if match:
            link["refuri"] = app.builder.get_relative_uri(docname, match["page"]) + (match["section"] or "")


def setup(app):
    app.connect("doctree-resolved", link_to_built_pages)
