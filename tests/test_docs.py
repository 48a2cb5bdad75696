import importlib
import re

import pytest

from docs.generate import pages
from tests.toys import ROOT


def test_the_generated_pages_are_those_of_the_code():
    for name, text in pages().items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == text, "Run: make docs"


def test_the_reference_names_all_that_is_exported():
    text = "".join((ROOT / "docs" / page).read_text(encoding="utf-8") for page in ("reference.md", "settings.md"))
    for package in ("", ".algos", ".discriminators", ".policies", ".optim", ".nn", ".samplers", ".demos"):
        names = importlib.import_module(f"irl_lib{package}").__all__
        assert [name for name in names if not re.search(rf"`{name}\b", text)] == []


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                assert f"# {anchor.replace('-', ' ')}" in path.read_text(encoding="utf-8").lower().replace("`", "")


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/environments.md",
        "docs/queues.md",
        "docs/tensorflow.md",
        "docs/extending.md",
        "docs/rewards.md",
    ],
)
def test_the_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    for snippet in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL):
        exec(snippet.replace("100_000", "1"), names)
    assert (names.get("model") or names["trainer"]).history
