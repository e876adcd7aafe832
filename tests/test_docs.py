import re

import pytest

from tests.helpers import ROOT


@pytest.mark.parametrize("page", ["README.md", "docs/operators.md", "docs/testing.md"])
def test_the_snippets_run(page):
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert snippets
    names = {}
    exec(snippets[0], names)
    for test in (value for name, value in names.items() if name.startswith("test_")):
        test("llvm")


def test_every_link_between_pages_leads_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\(([\w/.]+\.md)", page.read_text("utf-8"))
    ]
    assert [link for page, link in links if not (page.parent / link).exists()] == []
    assert {(page.parent / link).resolve() for page, link in links} >= {
        p.resolve() for p in pages[1:]
    }
