"""The docs' examples run, their links lead somewhere, and their signatures are the real ones.

A block that is fenced as `python` is run. One that needs a GPU is fenced as `py`.
"""

import inspect
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import fastnms

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    """Each is padded with empty lines, so that a traceback gives its line in the page."""
    text = page.read_text("utf-8")
    return [
        "\n" * text.count("\n", 0, match.start(2)) + match[2]
        for match in FENCE.finditer(text)
        if match[1] == language
    ]


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


EXAMPLES = {page.name: page for page in PAGES if blocks(page, "python")}
LINKS = [
    (page, link)
    for page in PAGES
    for link in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`]*`", "", prose(page)))
    if not urlsplit(link).scheme
]


def test_examples_and_links_are_found():
    assert {"api.md", "recipes.md", "variants.md"} <= EXAMPLES.keys() and len(LINKS) > 30
    for page in PAGES:
        assert page.read_text("utf-8").count("```python") == len(blocks(page, "python")), page


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in blocks(EXAMPLES[name], "python"):
        exec(compile(block, EXAMPLES[name], "exec"), namespace)


def test_relative_links_resolve():
    def resolves(page, link):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        return target.exists() and (
            not anchor or target.suffix != ".md" or anchor in anchors(target)
        )

    assert not [f"{page.name}: {link}" for page, link in LINKS if not resolves(page, link)]


def test_installs_name_a_path():
    """The project is not on PyPI, where its name could be someone else's."""
    by_name = re.compile(r"""pip install ["']?fastnms(?![-\w/]| @)""")
    assert by_name.search('pip install "fastnms[cu13]"')
    for source in [*PAGES, *ROOT.glob("fastnms/**/*.py")]:
        assert not by_name.search(source.read_text("utf-8")), source


def without_types(function):
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    return function.__name__ + str(bare).replace("'", '"')


def test_the_api_page_has_every_signature():
    text = "".join(blocks(ROOT / "docs" / "api.md", "text"))
    documented = [" ".join(call.split()) for call in re.findall(r"\w+\([^)]*\)", text)]
    functions = [getattr(fastnms, name) for name in fastnms.__all__ if name != "Detections"]
    assert sorted(documented) == sorted(map(without_types, functions))
