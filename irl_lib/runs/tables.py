"""The result of `compare` as text, CSV or LaTeX."""

from __future__ import annotations

import csv
import io
import re
import textwrap
from typing import Any, Dict, Sequence

from tabulate import tabulate

from irl_lib.logger import csv_cell
from irl_lib.runs.comparison import summary
from irl_lib.runs.curves import VERDICTS
from irl_lib.runs.experiments import one_line

Entry = Dict[str, Any]

_HEADINGS = {
    "return": "return",
    "score": "score",
    "success_rate": "success",
    "training_return": "in training",
    "steps": "steps",
    "seconds": "seconds",
}
_OVER_TASKS = "Interquartile mean of the scores over tasks, with a 95% stratified bootstrap interval."
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    # After a row's \\, a bracket or a star would be its argument.
    **{sign: f"{{{sign}}}" for sign in "[]*"},
    **{
        sign: f"\\text{name}{{}}"
        for sign, name in zip("\\~^<>|", ["backslash", "asciitilde", "asciicircum", "less", "greater", "bar"])
    },
}


def _with_experts(entries: Sequence[Entry]) -> list[Entry]:
    """The entries by task, each task's followed by its expert. Different demonstrations give several."""
    rows = []
    for task in dict.fromkeys(entry["task"] for entry in entries):
        own = [entry for entry in entries if entry["task"] == task]
        returns = dict.fromkeys(entry["expert_return"]["mean"] for entry in own if entry["expert_return"])
        rows += own
        for value in {f"{value:.9g}": value for value in returns}.values():
            expert = {"name": ", ".join(filter(None, [task, "expert"])), "task": task, "method": "expert"}
            score = summary([1]) if any(entry["score"] for entry in own) else None
            rows.append({**expert, "runs": [], "verdicts": [], "return": summary([value]), "score": score})
    return rows


def _over_tasks(entries: Sequence[Entry]) -> dict[str, Entry]:
    return {entry["method"]: entry["over_tasks"] for entry in entries if entry["over_tasks"]}


def _tables(entries: Sequence[Entry]) -> list[list[list[str]]]:
    """The experiments, and any means over tasks, as a row of headings and rows of text. Empty columns are left out."""
    rows = _with_experts(entries)
    shown = [key for key in _HEADINGS if any(row.get(key) for row in rows)]
    first = [["experiment", "runs", *map(_HEADINGS.__getitem__, shown)]]
    first += [[row["name"], str(len(row["runs"]) or "-"), *(_cell(key, row.get(key)) for key in shown)] for row in rows]
    if any(any(row["verdicts"]) for row in rows):
        for cells, verdicts in zip(first, ["verdicts", *(_verdicts(row["verdicts"]) for row in rows)]):
            cells.append(verdicts)
    second = [["method", "tasks", "IQM score", "95% interval"]]
    for method, mean in _over_tasks(entries).items():
        interval = "{:.2f} to {:.2f}".format(*mean["interval"]) if mean["interval"] else "-"
        second.append([method, str(len(mean["tasks"])), f"{mean['iqm']:.2f}", interval])
    return [first, second] if len(second) > 1 else [first]


def _verdicts(verdicts: list[str | None]) -> str:
    return ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in VERDICTS if verdict in verdicts) or "-"


def _cell(key: str, measure: Entry | None) -> str:
    if not measure:
        return "-"
    mean, interval, values = measure["mean"], measure["interval"], measure["values"]
    digits = 0 if key == "steps" or abs(mean) >= 100 else 1 if abs(mean) >= 1 else 3
    form = {"success_rate": ".0%", "score": ".2f"}.get(key, f",.{digits}f")
    spread = f" ± {interval[1] - mean:{form}}" if interval and len(set(values) - {None}) > 1 else ""
    some = f" ({len(values) - values.count(None)} of {len(values)})" if None in values else ""
    return f"{mean:{form}}{spread}{some}"


def _notes(table: list[list[str]]) -> list[str]:
    if table[0][0] == "method":
        return [_OVER_TASKS]
    spread = any("±" in cell for row in table for cell in row[1:])
    notes = ["Means over the runs, ± half of the 95% interval."] if spread else []
    return notes + (["A score is 0 for the untrained policy and 1 for the expert."] if "score" in table[0] else [])


def _tabulated(table: list[list[str]], form: str) -> str:
    sides = ["left", *["right"] * (len(table[0]) - 1)]
    return tabulate(table[1:], table[0], form, disable_numparse=True, colalign=sides)


def as_text(entries: Sequence[Entry]) -> str:
    """For a terminal."""
    parts = []
    for table in _tables(entries):
        wrapped = [[textwrap.fill(one_line(name), 40), *cells] for name, *cells in table]
        parts += [_tabulated(wrapped, "simple"), " ".join(_notes(table))]
    return "\n\n".join(filter(None, parts))


def as_latex(entries: Sequence[Entry]) -> str:
    """`tabular` environments that need no package, with the notes as comments."""

    def text(cell: str) -> str:
        return re.sub("-(?=-)", "-{}", one_line(cell).translate(str.maketrans(_LATEX)))

    def number(cell: str) -> str:
        return re.sub(r"-(?=\d)", "$-$", text(cell)).replace("±", r"$\pm$")

    parts = []
    for table in _tables(entries):
        escaped = [[text(name), *map(number, cells)] for name, *cells in table]
        notes = [f"% {note.replace('±', '+-')}" for note in _notes(table)]
        parts.append("\n".join([*notes, _tabulated(escaped, "latex_raw")]))
    return "\n\n".join(parts)


def as_csv(entries: Sequence[Entry]) -> str:
    """One table of unrounded numbers, with the same columns whatever the runs have."""
    measures = [f"{key}{end}" for key in (*_HEADINGS, "iqm_score") for end in ("", "_low", "_high")]
    content = io.StringIO()
    writer = csv.DictWriter(
        content, ["experiment", "task", "method", "runs", *measures, *VERDICTS], lineterminator="\n"
    )
    writer.writeheader()

    def write(name: str, task: str, method: str, numbers: dict[str, Any], **more: Any) -> None:
        row = {key: csv_cell(one_line(text)) for key, text in dict(experiment=name, task=task, method=method).items()}
        for key, (value, interval) in numbers.items():
            row.update(zip((key, f"{key}_low", f"{key}_high"), (value, *(interval or ()))))
        writer.writerow({**row, **more})

    for row in _with_experts(entries):
        numbers = {key: (row[key]["mean"], row[key]["interval"]) for key in _HEADINGS if row.get(key)}
        counts = {verdict: row["verdicts"].count(verdict) for verdict in VERDICTS} if any(row["verdicts"]) else {}
        write(row["name"], row["task"], row["method"], numbers, runs=len(row["runs"]) or "", **counts)
    for method, mean in _over_tasks(entries).items():
        tasks = f"{len(mean['tasks'])} tasks"
        write(f"{tasks}, {method}", tasks, method, {"iqm_score": (mean["iqm"], mean["interval"])})
    return content.getvalue().rstrip("\n")


FORMATS = {"table": as_text, "csv": as_csv, "latex": as_latex}
