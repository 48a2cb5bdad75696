import ast
import importlib
import re

import pytest

from irl_lib import algos, discriminators, policies
from tests.toys import ROOT

EXPORTED = {name: getattr(package, name) for package in (algos, discriminators, policies) for name in package.__all__}


def documented_settings():
    documented = {}
    for line in (ROOT / "docs" / "settings.md").read_text(encoding="utf-8").splitlines():
        if line.count("|") == 4:
            names, bases, own = (cell.strip() for cell in line.split("|")[1:4])
            inherited = [documented.get(base.strip("`"), {}) for base in bases.split(", ")]
            settings = {name: value for base in inherited for name, value in base.items()}
            settings.update({name: ast.literal_eval(value) for name, value in re.findall(r"`(\w+)=([^`]+)`", own)})
            documented.update({name.strip("`"): settings for name in names.split(", ")})
    return documented


@pytest.mark.parametrize(
    "name", [name for name, value in EXPORTED.items() if getattr(value, "declared_settings", dict)()]
)
def test_the_manual_gives_every_setting_with_its_default(name):
    declared = EXPORTED[name].declared_settings()
    assert documented_settings()[name] == {name: setting.default for name, setting in declared.items()}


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


@pytest.mark.parametrize("page", ["README.md", "docs/environments.md", "docs/extending.md", "docs/algorithms.md"])
def test_the_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    for snippet in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL):
        exec(snippet.replace("100_000", "1"), names)
    assert (names.get("model") or names["trainer"]).history
