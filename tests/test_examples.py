import ast
import importlib
import re
import runpy

import pytest

from tests.toys import ROOT

pytestmark = pytest.mark.usefixtures("quick_defaults")


def run(script):
    last = ast.parse(script.read_text(encoding="utf-8"))
    if "__main__" not in ast.dump(last.body[-1]):
        runpy.run_path(str(script), run_name="__main__")
        return
    # Other tests import this one's classes, and `load` finds a class by its name, so they must not be made twice.
    last.body = last.body[-1].body
    exec(compile(last, script, "exec"), dict(vars(importlib.import_module(f"examples.{script.stem}"))))


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda script: script.stem)
def test_the_example_runs_on_a_small_budget(script, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(script), "4000" if script.stem == "trpo" else "100"])  # it evaluates then
    run(script)
    output, errors = capfd.readouterr()
    assert ast.literal_eval(re.search("{.*}", output).group())["mean_length"] > 1
    ours = r" *\d+% \[|(Demonstrations|Return|Verdict|Exploited): |The reward pays"
    assert all(re.match(ours, line) for line in errors.splitlines()), errors
