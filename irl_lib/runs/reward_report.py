"""Judging a learned reward on fresh episodes, and drawing it."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from irl_lib.discriminators.base import row_names
from irl_lib.nn.ops import Arrays
from irl_lib.runs.figures import figure_of, plain_text
from irl_lib.runs.learned_reward import LearnedReward
from irl_lib.runs.reward_map import Entry, entries_of, moved
from irl_lib.runs.saved_run import SavedRun
from irl_lib.samplers.graded import LEVELS

_STEPS_PER_LEVEL, _EPISODES_PER_LEVEL = 1000, 3
_SLOPE_ROWS, _MOST_INPUTS = 500, 400
_SHOWN_STEPS, _SHOWN_INPUTS, _DRAWN_INPUTS = 300, 10, 3


class Episode(NamedTuple):
    """One episode as the reward sees it: its rows of features by name, and each step's reward."""

    rows: Arrays
    rewards: np.ndarray


class RewardReport:
    """How a reward ranks fresh episodes of the run's policy at each of the `LEVELS`, and which inputs move it.

    The environment's reward is used only here, to judge, and changes nothing.

    Attributes:
        levels, true_returns, learned_returns: an entry for each fresh episode. The first is its place in `LEVELS`.
        examples: a demonstration, if there is one, and a poor episode.
        effects: (name, kind of row, entry, effect) for each input, the largest first. The effect is the mean size of
            the reward's change for a change of one standard deviation, or of a discrete entry to another of its values.
    """

    def __init__(self, reward: LearnedReward, saved: SavedRun, seed: int = 0) -> None:
        reward.check_spaces(*saved.source.spaces[:2])
        self._reward, self._title = (
            reward,
            f"{saved.source.id or 'The environment'}: {type(reward.discriminator).__name__}",
        )
        # Another stream than the fit's, so that the reward has seen none of these episodes.
        groups = saved.graded(LEVELS, _STEPS_PER_LEVEL, np.random.default_rng([seed, 1]), _EPISODES_PER_LEVEL)
        paths = [path for group in groups for path in group]
        self.levels = np.repeat(np.arange(len(LEVELS)), [len(group) for group in groups])
        self.true_returns = np.array([path["true_rewards"].sum() for path in paths])
        self.learned_returns = reward.returns(paths, saved.source.spaces.max_pathlength)

        names = row_names(reward.discriminator)
        seen = [reward.features.of_rows({name: path[name] for name in names}) for path in paths]
        shown = {}
        experts = saved.experts() if saved.imitates else []
        if experts:
            demo = saved.transitions([max(experts, key=lambda path: len(path["timesteps"]))], reward.discriminator)
            shown["a demonstration"] = {name: getattr(demo, name) for name in names}
        # One with some of the policy left in it says more than pure noise does.
        weak = np.flatnonzero(self.levels == len(LEVELS) - 3)
        shown["a poor episode"] = seen[weak[np.argsort(self.true_returns[weak])[len(weak) // 2]]]
        self.examples = {name: Episode(rows, reward.score_rows(rows)) for name, rows in shown.items()}
        self.effects = _effects(reward, {name: np.concatenate([rows[name] for rows in seen]) for name in names})

    @property
    def correlation(self) -> float | None:
        """Spearman's rank correlation of the learned and the true returns. None if either is the same for all."""
        from scipy.stats import spearmanr  # slow to import

        varies = np.ptp(self.true_returns) > 0 and np.ptp(self.learned_returns) > 0
        return float(spearmanr(self.true_returns, self.learned_returns)[0]) if varies else None

    @property
    def pairs_in_order(self) -> float | None:
        """Of the pairs of episodes whose true returns differ, the share that the reward puts in the same order."""
        better = self.true_returns[:, None] > self.true_returns
        return float((self.learned_returns[:, None] > self.learned_returns)[better].mean()) if better.any() else None

    def summary(self) -> dict[str, Any]:
        """The figures, as plain values for JSON."""
        levels = [
            {
                "strength": level.strength,
                "noise": level.noise,
                "episodes": int((self.levels == index).sum()),
                "true_return": float(self.true_returns[self.levels == index].mean()),
                "learned_return": float(self.learned_returns[self.levels == index].mean()),
            }
            for index, level in enumerate(LEVELS)
        ]
        return {
            "episodes": len(self.levels),
            "rank_correlation": self.correlation,
            "pairs_in_order": self.pairs_in_order,
            "levels": levels,
            "inputs": [{"name": name, "effect": effect} for name, _, _, effect in self.effects[:_SHOWN_INPUTS]],
        }

    def figure(self) -> Any:
        """A matplotlib figure: the ranking, the reward along the examples, and the inputs that move it most."""
        inputs = [functools.partial(self._draw_input, *effect[:3]) for effect in self.effects[:_DRAWN_INPUTS]]
        return figure_of([self._draw_ranking, self._draw_rewards, self._draw_effects, *inputs], self._title)

    def _draw_ranking(self, axes: Any) -> None:
        strengths = np.array([level.strength for level in LEVELS])[self.levels]
        dots = axes.scatter(self.true_returns, self.learned_returns, c=strengths, s=16, vmin=0, vmax=1.1)
        axes.figure.colorbar(dots, ax=axes, label="strength of the policy", boundaries=np.linspace(0, 1, 11))
        found = "" if self.correlation is None else f": rank correlation {self.correlation:.2f}"
        axes.set(title=f"Fresh episodes{found}", xlabel="true return", ylabel="learned return")

    def _draw_rewards(self, axes: Any) -> None:
        self._draw_examples(axes, {name: episode.rewards for name, episode in self.examples.items()}, "Reward")
        axes.legend(frameon=False)

    def _draw_input(self, name: str, kind: str, entry: Entry, axes: Any) -> None:
        lines = {label: entry.read(_flat(episode.rows[kind])) for label, episode in self.examples.items()}
        self._draw_examples(axes, lines, name)

    def _draw_examples(self, axes: Any, lines: dict[str, np.ndarray], title: str) -> None:
        for label, values in lines.items():
            axes.plot(values[:_SHOWN_STEPS], label=label, color="C0" if "demo" in label else "C3", linewidth=1)
        axes.set(title=plain_text(title), xlabel="step")

    def _draw_effects(self, axes: Any) -> None:
        shown = self.effects[:_SHOWN_INPUTS][::-1]
        names = [plain_text(effect[0]) for effect in shown]
        axes.barh(range(len(shown)), [effect[3] for effect in shown], tick_label=names, color="C7")
        axes.set(title="Inputs that move it most", xlabel="change of reward per deviation, or per other value")


def _flat(values: np.ndarray) -> np.ndarray:
    return np.reshape(values, (len(values), -1))


def _effects(reward: LearnedReward, rows: Arrays) -> list[tuple[str, str, Entry, float]]:
    """Each input's effect, by finite differences. A feature moves in the state and the next state together."""
    rows = {name: values[:: -(-len(values) // _SLOPE_ROWS)] for name, values in rows.items()}
    inputs = [("observations", entry) for entry in entries_of(reward.features)]
    if "actions" in rows and reward.spaces.action.kind == "Box":
        inputs += [("actions", Entry(f"action[{column}]", column)) for column in range(reward.spaces.action.size)]
    if len(inputs) > _MOST_INPUTS:  # of an image, only the pixels that vary most are tried
        inputs = sorted(inputs, key=lambda each: -each[1].read(_flat(rows[each[0]])).std())[:_MOST_INPUTS]
    before, effects = reward.score_rows(rows), []
    for kind, entry in inputs:
        values, step = entry.read(_flat(rows[kind])), 1.0 if entry.choices else 0.05
        values = np.random.default_rng(0).permutation(values) if entry.choices else values + step * values.std()
        if kind == "actions":
            changed = {**rows, kind: _flat(rows[kind]).astype(np.float64)}
            entry.write(changed[kind], values)
        else:
            changed = moved(rows, entry, values)
        effects.append((entry.name, kind, entry, float(np.abs(reward.score_rows(changed) - before).mean() / step)))
    return sorted(effects, key=lambda effect: -effect[3])
