"""Sphinx's settings. `make docs` builds the site from these pages and a generated reference."""

import re
import sys
from pathlib import Path

DOCS = Path(__file__).parent
sys.path.insert(0, str(DOCS.parent))

import kerasish  # noqa: E402
from docs import reference  # noqa: E402

project, release = "kerasish", kerasish.__version__
extensions = ["myst_parser"]
myst_enable_extensions = ["colon_fence"]
myst_disable_syntax = ["html_inline", "html_block"]  # So that "<unk>" shows.
smartquotes = False  # A quoted value can be pasted into code.
myst_heading_anchors = 4
add_module_names = False
toc_object_entries_show_parents = "hide"
html_theme, html_title = "furo", f"kerasish {release}"
html_copy_source = html_show_copyright = html_show_sphinx = html_domain_indices = False
html_use_index = False
html_theme_options = {
    "top_of_page_buttons": [],
    "light_css_variables": {"code-font-size": "74%"},  # So that a line of 100 characters fits.
}


def _generate(app):
    changelog = (DOCS.parent / "CHANGELOG.md").read_text().replace("](docs/", "](../")
    pages = {DOCS / "generated" / f"{name}.md": text for name, text in reference.pages()}
    pages[DOCS / "generated" / "changelog.md"] = changelog
    (DOCS / "generated").mkdir(exist_ok=True)
    for stale in set(DOCS.glob("generated/*")) - set(pages):
        stale.unlink()
    for path, text in pages.items():
        if not path.exists() or path.read_text() != text:  # Sphinx skips a page that is not newer.
            path.write_text(text)


def _adapt(app, page, source):
    """Adds what only the site needs, so that the pages stay plain Markdown."""
    text = source[0].replace("](../CHANGELOG.md", "](generated/changelog.md")
    if page == "index":
        text = text.replace("API reference", "[API reference](generated/api.md)", 1)
        for group in text.split("\n## ")[1:]:
            links = dict.fromkeys(re.findall(r"\[([^]]+)\]\(([\w/-]+)\.md\)", group))
            entries = [f"{title} <{target}>" for title, target in links]
            text += reference.toctree(entries, caption=group.partition("\n")[0])
    source[0] = text


def setup(app):
    app.connect("builder-inited", _generate)
    app.connect("source-read", _adapt)
