"""Runs grouped into experiments, under names that are short and can be published."""

from __future__ import annotations

import json
import re
from typing import Any, Iterable, NamedTuple, Sequence

from irl_lib.console import printable
from irl_lib.errors import UsageError
from irl_lib.runs.curves import Run

_INPUTS = ("demos", "demo_options", "reward_class")
# Runs that differ only in these are repeats of one experiment.
_INCIDENTAL = ("seed", "workers", "learner_process", "eval_every", "eval_episodes", "checkpoint_seconds")
_LONGEST_VALUE, _MOST_SETTINGS = 24, 2


class Experiment(NamedTuple):
    """Runs that differ only in their seeds.

    Attributes:
        env: the environment's id, or "" if a script made it.
        arguments: the keys of `env_kwargs` that differ among its runs, each with a number in place of its value.
        method: the method, the learner, and the settings that differ from other experiments with these on the task.
        label: the user's name for it, or "".
    """

    env: str
    arguments: tuple[str, ...]
    method: tuple[str, ...]
    runs: list[Run]
    label: str = ""

    @property
    def task(self) -> str:
        """The environment with its arguments."""
        return ", ".join(filter(None, [self.env, *self.arguments]))

    @property
    def name(self) -> str:
        """All that tells it from the others."""
        return ", ".join(filter(None, [self.task, self.method_name]))

    @property
    def method_name(self) -> str:
        """What it shares with experiments on other tasks."""
        return self.label or ", ".join(self.method)


def group_by_settings(runs: Sequence[Run], labels: Sequence[str] | None = None) -> list[Experiment]:
    """The experiments, in the order of their first runs. `labels` has a name for each."""
    experiments = []
    for (env,), of_env in _split(runs, lambda run: (str(run.config.get("env") or ""),)).items():
        for arguments, of_task in _differences(of_env, lambda run: run.config.get("env_kwargs") or {}, hide=True):
            for names, rivals in _split(of_task, method_of).items():
                experiments += [
                    Experiment(env, arguments, (*names, *own), repeats)
                    for own, repeats in _differences(rivals, _settings)
                ]
    order = {id(run): index for index, run in enumerate(runs)}
    experiments.sort(key=lambda experiment: order[id(experiment.runs[0])])
    if labels is None:
        return experiments
    if len(labels) != len(experiments):
        names = "; ".join(experiment.name for experiment in experiments)
        raise UsageError(f"Give one label for each experiment, which are these {len(experiments)}: {names}.")
    labelled = [experiment._replace(label=str(label)) for experiment, label in zip(experiments, labels)]
    if len({experiment.name for experiment in labelled}) < len(labelled):
        raise UsageError("Two experiments on one task cannot have the same label.")
    return labelled


def method_of(run: Run) -> tuple[str, ...]:
    """The method and the learner. `auto` goes without its usual learner, which may never have run."""
    learner = run.config["settings"].get("algo")
    return tuple(
        str(name) for name in (run.method, None if (run.method, learner) == ("auto", "TRPO") else learner) if name
    )


def _split(runs: Iterable[Run], key: Any) -> dict[Any, list[Run]]:
    groups: dict[Any, list[Run]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return groups


def _settings(run: Run) -> dict[str, Any]:
    described = {**{key: run.config.get(key) or None for key in _INPUTS}, **run.config["settings"]}
    return {key: value for key, value in described.items() if key.rpartition(".")[2] not in _INCIDENTAL}


def _differences(runs: list[Run], describe: Any, hide: bool = False) -> list[tuple[tuple[str, ...], list[Run]]]:
    """The runs that `describe` gives the same values, each group with the words that tell it from the others."""
    keys = list(dict.fromkeys(key for run in runs for key in describe(run)))
    groups = _split(runs, lambda run: tuple(map(_as_text, map(describe(run).get, keys))))
    columns = {key: column for key, column in zip(keys, zip(*groups)) if len(set(column)) > 1}
    shown = _telling(columns) if len(columns) > _MOST_SETTINGS else list(columns)
    more = [f"+{len(columns) - len(shown)} more"] if len(shown) < len(columns) else []
    words = [_words(key, columns[key], hide) for key in shown]
    return [((*(each[index] for each in words), *more), group) for index, group in enumerate(groups.values())]


def _as_text(value: Any) -> str:
    # A function or an object is stored as its repr, whose address differs from run to run.
    return re.sub(r" at 0x[0-9a-fA-F]+", "", json.dumps(value, ensure_ascii=False))


def _telling(columns: dict[str, tuple[str, ...]]) -> list[str]:
    """Few keys that tell all groups apart: each is the one that tells the most, given those before it."""
    chosen: list[str] = []

    def kinds(*keys: str) -> int:
        return len(set(zip(*(columns[key] for key in keys))))

    while kinds(*chosen) < kinds(*columns):
        chosen.append(max(columns, key=lambda key: kinds(*chosen, key)))
    return chosen


def _words(key: str, texts: Sequence[str], hide: bool) -> list[str]:
    """`key=value` for each text. Values are numbered instead if they are private, long, or alike once shortened."""
    short = {text: _short(json.loads(text)) for text in texts}
    if hide or len(set(short.values())) < len(short) or not all(short.values()):
        return [f"{key} #{list(short).index(text) + 1}" for text in texts]
    return [f"{key}={short[text]}" for text in texts]


def _short(value: Any) -> str:
    """A value without the folders of any path in it, or "" if that is still long."""
    if isinstance(value, list):
        parts = list(map(_short, value))
        text = "[]" if not parts else ",".join(parts) if all(parts) else ""
    elif isinstance(value, dict):
        parts = list(map(_short, value.values()))
        text = "{" + ",".join(map("{}:{}".format, value, parts)) + "}" if all(parts) else ""
    else:
        text = file_name(value) if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= _LONGEST_VALUE else ""


def file_name(path: str) -> str:
    """The last part of a path of any system."""
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]


def one_line(text: str) -> str:
    """A user's text with a space for each character that would move a terminal's cursor or break a row."""
    return "".join(character if character.isprintable() else " " for character in printable(text))
