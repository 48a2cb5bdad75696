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
                headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8").lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], page


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/environments.md",
        "docs/queues.md",
        "docs/tensorflow.md",
        "docs/extending.md",
        "docs/rewards.md",
        "docs/off-policy.md",
    ],
)
def test_the_snippets_run(page, tmp_path, monkeypatch, quick_defaults):
    monkeypatch.chdir(tmp_path)
    names = run_snippets(page)
    assert (names.get("model") or names["trainer"]).history


def run_snippets(page):
    names = {"__name__": __name__}
    for snippet in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL):
        exec(snippet.replace("100_000", "1"), names)
    return names


def test_the_tutorial_gives_a_policy_a_reward_and_a_subclass(tmp_path, monkeypatch, quick_defaults):
    monkeypatch.chdir(tmp_path)
    names = run_snippets("docs/tutorial.md")
    assert names["model"].evaluate()["mean_return"] > -20
    assert names["reward"]([0.0, 0.0]) > names["reward"]([2.0, 0.0]) + 0.3
    assert "Effort" in names["gentle"].history[-1]
