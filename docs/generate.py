"""Write the pages that follow from the code: settings.md from the declarations, and pairs.md from the pairs' check.

python docs/generate.py
"""

from __future__ import annotations

import pathlib
import warnings
from typing import Any, Callable, Iterator

from irl_lib import UsageError, algos, discriminators, policies
from irl_lib.algos.core.pairs import check_pair
from irl_lib.algos.rl.acktr import DEFAULTS as ACKTR_DEFAULTS
from irl_lib.demos import record_rollouts
from irl_lib.settings import Configurable, Setting
from irl_lib.settings.describe import sentences

SETTINGS = """\
# Settings

`make docs` writes this page from the declarations in the code. `help(OptionGAN)` and
`irl-lib imitate --method gail --algo ppo --help-settings` give the same for one model.

Each class takes its settings as keywords. A method such as `OptionGAN`, and `--set`, take those of all their parts:
`algo`, `policy`, `value_function`, `discriminator` and `trainer`, which is the method itself.

- A name that several parts have needs its part: `policy.hidden_sizes` on the command line, and
  `policy=dict(hidden_sizes=(32, 32))` in Python. A value function gets a bare name only if no other part has it.
  `debug.log` says where each bare name went.
- The first four parts themselves take a class or its name, as in `algo="ppo"`, or in Python one that is already made.
- A value out of range, or one that would have no effect, is refused before anything starts.
- Sizes have limits, which the refusal states: 10,000 environments, 1,000 options, 10 million rows in a batch, a
  billion in a pool, and 100 million weights between hidden layers.
"""
PAIRS = """\
# What goes with what

`make docs` writes this page from the check that refuses a pair, in `algos/core/pairs.py`. A test runs every method with
every learner that it takes.

A learner says what its policy must be able to do, as `policy_needs`. A policy says what it can do, as `stochastic`,
`predicts_values`, `has_memory`, `chooses_options` and `gated`. A reward may need log π of the expert's actions, which
a deterministic policy does not have and option-critic cannot know without the running option. It may also need whole
episodes, which a replay pool does not keep: Bayesian GAIL does with `use_classifier_logsumexp`.
"""
_FAMILIES = {
    "Learners: `algo`": algos.Algorithm,
    "Policies: `policy`": policies.Policy,
    "Value functions: `value_function`": policies.ValueFunction,
    "Rewards: `discriminator`": discriminators.Discriminator,
    "Methods: `trainer`": Configurable,
}
_EXPORTED = [getattr(package, name) for package in (algos, policies, discriminators) for name in package.__all__]
_CLASSES = [each for each in _EXPORTED if isinstance(each, type) and issubclass(each, Configurable)]


def table(*rows: list[str]) -> str:
    header, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body])


def _facts(setting: Setting) -> tuple[str, str, str]:
    return setting.annotation, repr(setting.default), sentences(setting)


def _section(own: Any, earlier: list[Any]) -> str:
    """A class's settings, leaving out those that one of its bases on this page has in the same form."""
    bases = [base for base in earlier if issubclass(own, base)]
    bases = [base for base in bases if not any(other is not base and issubclass(other, base) for other in bases)]
    known = {(name, _facts(setting)) for base in bases for name, setting in base.declared_settings().items()}
    rows = [
        [
            f"`{name}`",
            setting.annotation.replace("|", "or"),
            f"`{setting.default!r}`",
            sentences(setting).replace("|", "\\|"),
        ]
        for name, setting in own.declared_settings().items()
        if (name, _facts(setting)) not in known
    ]
    parts = [f"### `{own.__name__}`"]
    if known:
        parts.append(
            f"It has the settings of {' and '.join(f'`{base.__name__}`' for base in bases)}{', and:' if rows else '.'}"
        )
    if rows:
        parts.append(table(["Setting", "Type", "Default", "Meaning"], *rows))
    if own is algos.ACKTR:
        header = ["None stands for", "Discrete actions", "The same on images", "Box actions"]
        parts.append(table(header, *([f"`{name}`", *map(str, values)] for name, values in ACKTR_DEFAULTS.items())))
    return "\n\n".join(parts)


def settings_page() -> Iterator[str]:
    yield SETTINGS.rstrip()
    left = [each for each in _CLASSES if each.declared_settings()]
    for title, family in _FAMILIES.items():
        yield f"## {title}"
        members = sorted((each for each in left if issubclass(each, family)), key=lambda each: len(each.__mro__))
        left = [each for each in left if each not in members]
        yield from (_section(each, members[:index]) for index, each in enumerate(members))


def _allowed(attempt: Callable[..., Any], *arguments: Any, **keywords: Any) -> bool:
    try:
        attempt(*arguments, **keywords)
    except UsageError:
        return False
    return True


def method_rows() -> dict[str, tuple[Any, dict[str, Any]]]:
    """Each method that takes a learner, and the warm start: its class and its settings."""
    named = {f"`{name}`": (each, {}) for name, each in algos.METHODS.items() if issubclass(each, algos.Method)}
    return {**named, "`gail` with `warm_start`": (algos.GAIL, {"warm_start": True}), "curiosity": (algos.Curiosity, {})}


def make(method: Any, env: Any, experts: Any, **settings: Any) -> Any:
    return method(env, **settings) if method is algos.Curiosity else method(env, experts, **settings)


def pairs_page() -> Iterator[str]:
    yield PAIRS.rstrip()
    yield "## Methods and learners\n\nA cell names the kinds of action for which the pair works."
    tasks = {"Box": ("Pendulum-v1", [0.0]), "discrete": ("CartPole-v1", 0)}
    experts = {kind: record_rollouts(env, lambda _, fixed=action: fixed, 2) for kind, (env, action) in tasks.items()}

    def kinds(method: Any, **settings: Any) -> str:
        fitting = [kind for kind in tasks if _allowed(make, method, tasks[kind][0], experts[kind], **settings)]
        return "both" if len(fitting) == len(tasks) else "".join(fitting) or "no"

    learners = sorted(algos.ALGOS)
    header = ["", *(f"`{name}`" for name in learners)]
    rows = method_rows().items()
    yield table(header, *([name, *(kinds(each, algo=algo, **own) for algo in learners)] for name, (each, own) in rows))
    yield "## Policies and learners"
    networks = [each for each in _CLASSES if issubclass(each, policies.Policy) and each is not policies.Policy]
    rows = [[each, *(_allowed(check_pair, algos.ALGOS[algo], each) for algo in learners)] for each in networks]
    yield table(
        header, *([f"`{each.__name__}`", *("yes" if cell else "no" for cell in cells)] for each, *cells in rows)
    )


def pages() -> dict[str, str]:
    """The text of each generated page, by its file's name."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {"settings.md": "\n\n".join(settings_page()) + "\n", "pairs.md": "\n\n".join(pairs_page()) + "\n"}


if __name__ == "__main__":
    for name, text in pages().items():
        pathlib.Path(__file__).with_name(name).write_text(text, encoding="utf-8")
