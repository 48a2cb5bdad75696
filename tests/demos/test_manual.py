from __future__ import annotations

import re
from pathlib import Path


def test_the_manuals_snippets_run_in_order_in_an_empty_folder(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "demonstrations.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), names)
    assert [len(names[name]) for name in ("paths", "flat", "listed", "arm", "few")] == [3, 2, 2, 3, 2]
