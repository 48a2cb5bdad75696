import ast
import re

import pytest

from irl_lib.algos import TRPO, AdversarialTrainer
from irl_lib.discriminators import OptionatedMLPDiscriminator
from irl_lib.policies import GatedGaussianMLPPolicy, MLPValueFunction
from tests.toys import ROOT

PARTS = {
    "algo": TRPO,
    "trainer": AdversarialTrainer,
    "policy": GatedGaussianMLPPolicy,
    "value_function": MLPValueFunction,
    "discriminator": OptionatedMLPDiscriminator,
}


@pytest.mark.parametrize("part", PARTS)
def test_the_reference_gives_every_setting_with_its_default(part):
    text = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    rows = "".join(re.findall(rf"^\| `{part}`[ ,].*", text, re.MULTILINE))
    documented = {name: ast.literal_eval(value) for name, value in re.findall(r"`(\w+)=([^`]+)`", rows)}
    assert documented == {name: setting.default for name, setting in PARTS[part].declared_settings().items()}


@pytest.mark.parametrize("page", ["README.md", "docs/environments.md", "docs/extending.md"])
def test_the_snippets_run(page, tmp_path, monkeypatch):
    (snippet,) = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    exec(snippet.replace("100_000", "1"), names)
    assert (names.get("model") or names["trainer"]).history
