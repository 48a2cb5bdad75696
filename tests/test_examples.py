import ast
import re

import pytest

from tests.toys import ROOT, python


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda script: script.stem)
def test_the_example_runs_on_a_small_budget(script, tmp_path):
    result = python(script, 100, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert ast.literal_eval(re.search("{.*}", result.stdout).group())["mean_length"] > 1
    assert all(re.match(r" *\d+% \[", line) for line in result.stderr.splitlines()), result.stderr
