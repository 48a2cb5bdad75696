"""Ways in which a recording may differ from the simulator, and which of them makes the two agree.

Each column of the simulator's fitted dynamics is a relation that a true recording also obeys. An explanation is
clearly right if, once it is undone, relations hold that did not, and those that held still do.
"""

from __future__ import annotations

import contextlib
from fractions import Fraction
from typing import Any, Callable, NamedTuple

import numpy as np

from irl_lib.demos.checking.probe import Dynamics, Probe, relative_errors
from irl_lib.demos.checking.transitions import flat_bounds, flat_observations, values_in
from irl_lib.demos.paths import Path, episode_length, episode_return, take_steps
from irl_lib.demos.selection import average, interpolate, resample
from irl_lib.envs.spaces import Space, Spaces
from irl_lib.errors import DemonstrationError

_SAMPLED_NUMBERS, _SAMPLED_EPISODES, _SAMPLED_STEPS = 400_000, 40, 500
_TESTED_ROWS, _REPLAYED_ROWS, _REPLAYED_EXPLANATIONS = 200, 12, 4
#: A relation holds if its relative error is under the first. Differences under the second mean nothing.
HOLDS, _NEGLIGIBLE = 0.35, 0.02
_RATES = {Fraction(rows, steps) for rows in range(1, 13) for steps in range(1, 13)} | set(map(Fraction, (15, 20, 25)))


class Explanation(NamedTuple):
    """The file has `rate` rows for a step, a state's action `shift` rows later, and action = scale·stored + offset."""

    rate: float = 1.0
    shift: int = 0
    scale: Any = 1.0
    offset: Any = 0.0

    def claims(self) -> dict[str, str]:
        """In words, for each thing that it changes."""
        claims = {}
        if self.rate != 1:
            claims["rate"] = f"it has {self.rate:.4g} rows for each step of the environment"
        if self.shift:
            late = "late: each stands beside the observation that followed it"
            claims[f"shift {self.shift}"] = f"its actions are one row {late if self.shift > 0 else 'early'}"
        if np.any(self.scale != 1):
            plus = f", plus {_numbers(self.offset)}" if np.any(self.offset) else ""
            claims["range"] = f"its actions are in another range, and need a factor of {_numbers(self.scale)}{plus}"
        elif np.any(self.offset):
            claims["range"] = f"its actions are counted from {_numbers(-self.offset)} where the environment has 0"
        return claims

    def without_slight_range(self) -> Explanation:
        """The motors of an older simulator differ by up to a fifth or so, which is no fault of the file."""
        is_slight = abs(np.log(self.scale)).max() < np.log(1.3) and np.all(abs(self.offset) < 0.3 * self.scale)
        return self._replace(scale=1.0, offset=0.0) if is_slight else self

    def undo(self, path: Path, space: Space) -> Path:
        if self.shift and "actions" in path and len(path["timesteps"]) > 1:
            states, acts = (slice(-1), slice(1, None))[:: self.shift]
            totals = {"episode_length": episode_length(path), "episode_return": episode_return(path)}
            moved: Path = {name: path[name][acts] for name in ("actions", "rewards") if name in path}
            following = path.get("next_observations", take_steps(path, acts)["observations"])
            kept = {"next_observations": following} if self.shift > 0 and "next_observations" not in path else {}
            path = {**take_steps(path, states), **moved, **kept, "timesteps": path["timesteps"][:-1]}
            path.update({name: value for name, value in totals.items() if value is not None})
        if "range" in self.claims() and "actions" in path:
            path = {**path, "actions": space.clip(values_in(path["actions"], space) * self.scale + self.offset)}
        return resample(path, self.rate) if self.rate != 1 else path


def _numbers(values: Any) -> str:
    texts = [f"{value:.3g}" for value in np.ravel(values)]
    return texts[0] if len(set(texts)) == 1 else f"({', '.join(texts)})"


class Sample:
    """The first steps of some episodes, end to end. Its size does not grow with the file's.

    Attributes:
        rows, states: flat observations, and the columns of them that are compared.
        actions: as stored, or None unless all episodes have actions of the right shape.
        firsts: the rows at which episodes start.
        tested: rows from inside episodes, drawn the more often the more the state moves.
    """

    def __init__(self, paths: list[Path], spaces: Spaces, view: Callable[[np.ndarray], np.ndarray]) -> None:
        paths = paths[:: -(-len(paths) // _SAMPLED_EPISODES)]
        steps = max(min(_SAMPLED_NUMBERS // spaces.observation.size, 20_000) // len(paths), _SAMPLED_STEPS // 10)
        paths = [take_steps(path, slice(steps)) for path in paths]
        self.rows = np.concatenate([flat_observations(path["observations"], spaces.observation) for path in paths])
        self.states, self.bounds, self.actions = view(self.rows), view(flat_bounds(spaces.observation)), None
        with contextlib.suppress(KeyError, DemonstrationError):
            self.actions = np.concatenate([values_in(path["actions"], spaces.action) for path in paths]).astype(float)
        lengths = np.array([len(path["timesteps"]) for path in paths])
        self.firsts = np.cumsum(lengths) - lengths
        self._starts = np.repeat(self.firsts, lengths)
        self.lasts = np.repeat(self.firsts + lengths - 1, lengths)
        inner = np.setdiff1d(np.flatnonzero(self.lasts > np.arange(len(self.lasts))), self.firsts)
        changes = abs(self.states[inner + 1] - self.states[inner])
        moves = np.minimum(changes / np.maximum(changes.sum(axis=0) / max(len(inner), 1), 1e-300), 3).sum(axis=1)
        if self.actions is not None and len(inner):
            # Only where the action changes does it show which row it belongs to.
            turns = abs(self.actions[inner + 1] - self.actions[inner]) + abs(
                self.actions[inner] - self.actions[inner - 1]
            )
            moves *= np.minimum(turns.sum(axis=1) / max(turns.sum(axis=1).mean(), 1e-300), 20) + 0.2
        is_enough = (moves > 0).sum() >= 30
        self.tested = np.random.default_rng(0).choice(inner, _TESTED_ROWS, p=moves / moves.sum()) if is_enough else None

    def steps(self, rate: float = 1.0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where each tested step of the environment starts, its state and its change."""
        assert self.tested is not None
        starts = self._starts[self.tested]
        # A faster file's steps are those that `resample` makes. A slower file's lie midway between two rows.
        places = starts + np.ceil((self.tested - starts) / rate) * rate if rate > 1 else self.tested + (1 - rate) / 2
        places = places[places + rate <= self.lasts[self.tested]]
        states = interpolate(self.states, places)
        return places, states, interpolate(self.states, places + rate) - states


def mends(new: np.ndarray, old: np.ndarray) -> bool:
    """Whether some of the relations with these errors hold clearly better in `new`, outweighing the worse."""
    worse = (old < 1.5 * HOLDS) & (old + _NEGLIGIBLE < 0.6 * new)
    gains = np.log((old + _NEGLIGIBLE) / (new + _NEGLIGIBLE))
    return bool(gains[_better(new, old)].sum() > -2 * gains[worse].sum() and _misfit(new) < _misfit(old))


def _better(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    return (new < HOLDS) & (new + _NEGLIGIBLE < 0.4 * old)


def _misfit(errors: np.ndarray) -> float:
    return float(np.log(np.minimum(errors, 1) + _NEGLIGIBLE).sum())


class Relations:
    """The simulator's dynamics with and without actions, in the columns where they fit its own steps."""

    def __init__(self, probe: Probe) -> None:
        states, actions, following = probe.transitions()
        self._space = probe.env.spaces.action
        self._free = Dynamics(states, following - states)
        self._driven = Dynamics(states, following - states, self._space.flatten(actions))

    def own_errors(self, actions: np.ndarray | None) -> np.ndarray:
        errors = np.concatenate([self._free.errors, [] if actions is None else self._driven.errors])
        return errors[errors < HOLDS]

    def errors(self, states: np.ndarray, changes: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
        models = [(self._free, None), *([] if actions is None else [(self._driven, self._space.flatten(actions))])]
        errors = [model.errors_on(states, changes, rows)[model.errors < HOLDS] for model, rows in models]
        return np.concatenate(errors) if len(states) >= 30 else np.full(sum(map(len, errors)), 2.0)


def fitting_rates(sample: Sample, relations: Relations, likely: float = 0) -> list[float]:
    """The rate that fits the states best, with a bias to simple fractions, and the `likely` one. Neither is 1."""

    def errors(rate: float) -> np.ndarray:
        return relations.errors(*sample.steps(rate)[1:])

    def misfit(rate: Fraction) -> float:
        found = errors(float(rate))
        return _misfit(found) / max(len(found), 1) + 0.008 * (rate.numerator + rate.denominator)

    rough = min(np.geomspace(1 / 16, 16, 17), key=lambda rate: _misfit(errors(rate)))
    best = float(min((rate for rate in sorted(_RATES) if abs(np.log(rate / rough)) < 0.35), key=misfit, default=1))
    if likely:
        simple = min(_RATES, key=lambda rate: abs(np.log(rate / likely)) + 0.004 * (rate.numerator + rate.denominator))
        likely = float(simple) if abs(np.log(simple / likely)) < 0.03 else likely
    rates = [best] if not likely else [likely] if abs(np.log(likely / best)) < 0.15 else [best, likely]
    # Over more rows noise matters less, which is no sign of a rate. A true one is better than twice itself too.
    return [
        rate
        for rate in rates
        if abs(np.log(rate)) > 0.05 and (rate < 1 or rate == likely or _better(errors(rate), errors(2 * rate)).any())
    ]


def is_too_slow_to_follow(sample: Sample, relations: Relations, likely: float) -> bool:
    """Whether rows lie so far apart that no relation holds, and the rate that comes nearest is the `likely` one.

    No straight line between such rows obeys the simulator, so the episodes' length has to confirm the rate.
    """
    if not 0 < likely < 0.9:
        return False
    slower, fitted, plain = (relations.errors(*sample.steps(rate)[1:]) for rate in (likely / 2, likely, 1))
    return bool(len(plain) and plain.min() > HOLDS and _misfit(fitted) < min(_misfit(plain), _misfit(slower)))


class Search:
    """Proposes explanations for a sample, and tests them."""

    def __init__(self, sample: Sample, probe: Probe, relations: Relations) -> None:
        self._sample, self._probe, self._relations, self._space = sample, probe, relations, probe.env.spaces.action

    def explanations(self, find_rates: Callable[[], list[float]]) -> list[Explanation]:
        """The simplest that are clearly right, the best first."""
        sample, plain = self._sample, Explanation()
        is_replayed = sample.actions is not None and self._probe.setter is not None
        replayed = {0: self._replay(plain)} if is_replayed else {}
        if is_replayed and np.median(replayed[0]) < _NEGLIGIBLE / 10 and replayed[0].max() < _NEGLIGIBLE:
            return []
        candidates = [Explanation(rate) for rate in [1.0, *find_rates()]]
        if sample.actions is not None:
            shifted = [each._replace(shift=shift) for each in candidates for shift in (0, 1, -1)]
            candidates = [other for each in shifted for other in (each, *self._ranges(each))]
        errors = dict(enumerate(map(self._errors, candidates)))
        if is_replayed:
            # The model only makes a short list. The simulator itself is exact, but each trial takes steps.
            ranked = sorted(errors, key=lambda index: _misfit(errors[index]) + 0.2 * len(candidates[index].claims()))
            single = [index for index in ranked if len(candidates[index].claims()) == 1 and candidates[index].rate == 1]
            listed = dict.fromkeys([*ranked[:_REPLAYED_EXPLANATIONS], *single])
            replayed.update({index: self._replay(candidates[index]) for index in listed if index})
            is_exact = min(map(np.median, replayed.values())) < _NEGLIGIBLE
            # Beside a replay that is exact in every column, even a small error counts.
            gain = 10 if min(map(np.max, replayed.values())) < _NEGLIGIBLE / 10 else 1
            errors = {
                index: gain * own if is_exact else np.append(errors[index], own) for index, own in replayed.items()
            }
        fitting = sorted(
            (index for index in errors if mends(errors[index], errors[0])), key=lambda i: _misfit(errors[i])
        )

        def fits_well(index: int) -> bool:
            """Any factor that is less wrong fits better, and so may one column by chance."""
            own = errors[index]
            error = np.median(replayed[index]) if is_replayed else own[_better(own, errors[0])].min()
            claims = candidates[index].claims().keys()
            return claims == {"rate"} or bool(error < (HOLDS / 3 if "range" in claims else HOLDS))

        fitting = list(filter(fits_well, fitting))
        claims = {index: candidates[index].claims().keys() for index in fitting}
        # A further claim has to earn its place.
        fitting = [i for i in fitting if all(mends(errors[i], errors[j]) for j in fitting if claims[j] < claims[i])]
        close = [i for i in fitting if _misfit(errors[i]) < _misfit(errors[fitting[0]]) + 1]
        found = [candidates[index].without_slight_range() for index in close]
        distinct = {tuple(each.claims()): each for each in reversed(found)}
        return (
            [] if () in distinct else [distinct[key] for key in dict.fromkeys(tuple(each.claims()) for each in found)]
        )

    def _actions(self, explanation: Explanation, places: np.ndarray) -> np.ndarray:
        rate, shift, scale, offset = explanation
        actions = self._sample.actions
        assert actions is not None
        if self._space.kind == "Box" and rate > 1:
            return self._space.clip(average(actions, places + shift, rate) * scale + offset)
        return self._space.clip(actions[(places + (rate > 1) * rate / 2).astype(int) + shift] * scale + offset)

    def _errors(self, explanation: Explanation) -> np.ndarray:
        places, states, changes = self._sample.steps(explanation.rate)
        has_actions = self._sample.actions is not None
        return self._relations.errors(states, changes, self._actions(explanation, places) if has_actions else None)

    def _replay(self, explanation: Explanation) -> np.ndarray:
        """The errors of the simulator itself, from some of the file's states and with its actions."""
        places, states, changes = self._sample.steps(explanation.rate)
        # An observation that was clipped does not show the state.
        is_clipped = (abs(states) == abs(self._sample.states).max(axis=0)).sum(axis=1)
        # Actions at their bounds would hide a factor, so they take turns with the others.
        actions = self._actions(explanation, places)
        assert self._sample.actions is not None
        stored = abs(self._sample.actions[places.astype(int)]).max(axis=1)
        is_full = stored >= 0.99 * stored.max(initial=0)
        first = np.lexsort([np.where(is_full, is_full.cumsum(), (~is_full).cumsum()), is_clipped])[:_REPLAYED_ROWS]
        places, states, changes, actions = places[first], states[first], changes[first], actions[first]
        reached = np.zeros((len(places), self._sample.rows.shape[1]))
        for index, row in enumerate(interpolate(self._sample.rows, places)):
            self._probe.put(row)
            reached[index] = self._probe.step(actions[index])[0]
        return relative_errors(changes, np.nan_to_num(self._probe.view(reached)) - states)[self._probe.set_columns()]

    def _ranges(self, base: Explanation) -> list[Explanation]:
        """`base` with each usual way to store this space's actions, and with the factor that fits best."""
        space, actions = self._space, self._sample.actions
        assert actions is not None
        low, high, least, most = space.low, space.high, actions.min(), actions.max()
        if space.kind != "Box":
            stretch = (high - low) / max(most - least, 1)
            maps = [(1.0, -1.0), (1.0, 1.0), *([] if (stretch == 1).all() else [(stretch, low - stretch * least)])]
            maps = [(s, o) for s, o in maps if ((least * s + o >= low) & (most * s + o <= high)).all()]
            return [base._replace(scale=scale, offset=offset) for scale, offset in maps]
        stored = [(-1, 1), (0, 1), (-abs(actions).max(), abs(actions).max()), (least, most)]
        stored = [(a, b) for a, b in stored if a < b and a - 1e-6 <= least and most <= b + 1e-6]
        stored = stored if (high - low).max() < 1e6 else []
        maps = [((high - low) / (b - a), np.round((low * b - high * a) / (b - a), 5) + 0.0) for a, b in stored]

        def misfit(each: tuple[Any, Any]) -> float:
            return _misfit(self._errors(base._replace(scale=each[0], offset=each[1])))

        factor = abs(self._probe.transitions()[1]).max() / max(abs(actions).max(), 1e-30)
        for reach in (8, 1.4, 1.06):
            factor = min(factor * np.geomspace(1 / reach, reach, 7), key=lambda each: misfit((each, 0.0)))
        # Where the model is poor, it fits best with no action at all.
        if self._probe.setter or _better(*(self._errors(base._replace(scale=factor / n)) for n in (1, 3))).any():
            maps += [(each, 0.0) for each in (float(f"{factor:.1g}"), 1 / float(f"{1 / factor:.1g}"), factor)]
        # A fitted factor is rough, so one that fills the space or is round goes first if it fits about as well.
        misfits = list(map(misfit, maps))
        best = [index for index, value in enumerate(misfits) if value < min(misfits) + 0.2][:1]
        usual = range(len(stored) if base == Explanation() else min(len(stored), 1))
        found = {(_numbers(maps[index][0]), _numbers(maps[index][1])): maps[index] for index in [*best, *usual]}
        return [
            base._replace(scale=scale, offset=offset) for key, (scale, offset) in found.items() if key != ("1", "0")
        ]
