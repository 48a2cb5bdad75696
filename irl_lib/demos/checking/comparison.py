"""Comparing a recording with the simulator, and mending it where one explanation is clearly right."""

from __future__ import annotations

import collections
import contextlib
import random
import re
from typing import Any, Iterator, NamedTuple

import numpy as np

from irl_lib.demos.checking.boundaries import find_endings, split_at_restarts
from irl_lib.demos.checking.explanations import (
    Explanation,
    Relations,
    Sample,
    Search,
    fitting_rates,
    is_too_slow_to_follow,
)
from irl_lib.demos.checking.features import Features
from irl_lib.demos.checking.probe import Probe, measured_columns
from irl_lib.demos.checking.transitions import flat_observations, to_transitions, values_in
from irl_lib.demos.checking.units import Units, looks_normalised, other_units
from irl_lib.demos.episodes.layouts import check_paths
from irl_lib.demos.paths import Path, episode_length
from irl_lib.demos.readers.fields import listing
from irl_lib.envs.adapter import wrappers
from irl_lib.envs.source import EnvSource
from irl_lib.errors import DemonstrationError

_AS_IT_IS = "To train on it as it is, give --set compare_demos=false."


class Comparison(NamedTuple):
    """The mended episodes, what to tell the user, and the simulator's steps that it took."""

    paths: Any
    notes: list[str]
    steps: int


def compare(paths: Any, source: EnvSource | None, features: Features, may_set_state: bool = True) -> Comparison:
    """Test `paths` against a few hundred random steps of the environment. The same file always gets the same result.

    Episodes from a checkpoint were compared when their run began, and come back as they are. Without a `source`,
    only what the spaces show is mended.

    Raises:
        DemonstrationError: if their states are normalised, or in other units and the mend is not certain.
    """
    paths = list(paths) if isinstance(paths, Iterator) else paths
    given = [path for path in paths if isinstance(path, dict)] if isinstance(paths, (list, tuple)) else []
    if given and all(path.get("from_checkpoint") for path in given):
        return Comparison(paths, [], 0)
    checked = features.select(check_paths(paths, need_actions=False))
    if len(checked) == len(given) and any(
        "actions" in old and "actions" not in new for old, new in zip(given, checked)
    ):
        return Comparison(paths, [], 0)  # the method says what is wrong with them, if it needs them
    to_transitions(_samples(checked), features.spaces, need_actions=False, need_next=False)
    comparer = _Comparer(features, {path.get("source") for path in given if "demo_rate" in path})
    try:
        with contextlib.ExitStack() as stack:
            if source and len(comparer.columns):
                stack.enter_context(_keeping_global_generators())
                env = stack.enter_context(contextlib.closing(source.make()))
                comparer.probe = Probe(env, comparer.view_of_environment, may_set_state and features.whole)
                comparer.probe.explore()
            mended = comparer.mend(checked)
    except DemonstrationError:
        raise
    except Exception as error:  # an environment that fails is reported by the samplers, which can also restart it
        mended = checked
        comparer.notes = [f"The demonstrations are not compared with the simulator: {type(error).__name__}: {error}"]
    return Comparison(mended, comparer.notes, comparer.probe.steps if comparer.probe else 0)


def _samples(paths: list[Path]) -> list[Path]:
    return list({path["source"]: path for path in paths}.values())


@contextlib.contextmanager
def _keeping_global_generators() -> Iterator[None]:
    """An environment may draw from them, and a run must not depend on whether it was compared."""
    states = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


class _Comparer:
    def __init__(self, features: Features, known_rates: set[Any]) -> None:
        self._features, self._spaces, self._known_rates = features, features.spaces, known_rates
        self.columns = measured_columns(features.spaces.observation)
        self.probe: Probe | None = None
        self.notes: list[str] = []
        self._name, self._reach = "", 1

    def view(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, self.columns].astype(float)

    def view_of_environment(self, rows: np.ndarray) -> np.ndarray:
        return self.view(self._features(rows))

    def mend(self, paths: list[Path]) -> list[Path]:
        """Files whose names differ only in a number are taken for one recording."""
        groups: dict[str, list[int]] = {}
        for index, path in enumerate(paths):
            groups.setdefault(re.sub(r"[0-9]+", "0", path["source"]), []).append(index)
        mended: dict[int, list[Path]] = {}
        for indices in groups.values():
            first, *others = dict.fromkeys(paths[index]["source"] for index in indices)
            self._name = f"{first} and {len(others):,} more" if others else first
            pieces = self._mend_recording([paths[index] for index in indices])
            is_split = len(pieces) != len(indices)
            mended.update({indices[0]: pieces} if is_split else {i: [piece] for i, piece in zip(indices, pieces)})
        return [path for index in sorted(mended) for path in mended[index]]

    def _say(self, text: str) -> None:
        self.notes.append(f"{self._name}: {text}")

    def _mend_recording(self, paths: list[Path]) -> list[Path]:
        self._reach, counts = 1, collections.Counter(path["source"] for path in paths)
        alone = {source for source, count in counts.items() if count == 1}
        if self.probe and all((np.diff(path["timesteps"]) == 1).all() for path in paths):
            paths = self._explained(self._split(paths, alone))
        paths = self._counted_from_zero(paths)
        return self._with_endings(paths, alone) if self.probe else paths

    def _split(self, paths: list[Path], alone: set[str]) -> list[Path]:
        assert self.probe
        pieces = []
        for path in paths:
            is_doubted = path["source"] in alone or episode_length(path) > self._spaces.max_pathlength + 1
            pieces += split_at_restarts(path, self.probe, self._spaces, self.view) if is_doubted else [path]
        if len(pieces) > len(paths):
            self._say(f"the environment restarts where no end is marked, so it is split into {len(pieces):,} episodes.")
        return pieces

    def _explained(self, paths: list[Path]) -> list[Path]:
        probe, sample = self.probe, Sample(paths, self._spaces, self.view)
        if probe is None or sample.tested is None:
            return paths
        if any(type(layer).__name__ == "NormalizeObservation" for layer in wrappers(probe.env.raw)):
            return paths  # its units drift with every step
        # Units come first, since a state in other units must never be set.
        relations = Relations(probe)
        if looks_normalised(sample, probe, relations):
            raise DemonstrationError(
                f"{self._name}: its observations look normalised: all columns have the same spread, and they do not "
                f"move as the simulator's do. Record them without the normalising wrapper, or undo it. {_AS_IT_IS}"
            )
        units = other_units(sample, probe, relations)
        if units:
            return self._converted(paths, units)
        if probe.visit(sample.rows[sample.tested]):
            relations = Relations(probe)
        longest = max(map(episode_length, paths))
        is_common = 2 * sum(episode_length(path) == longest for path in paths) > len(paths)
        # Episodes of one length are likely to have lasted until the time limit.
        likely = round(longest / self._spaces.max_pathlength, 2) if is_common and longest > 9 else 0
        rates = list if paths[0]["source"] in self._known_rates else lambda: fitting_rates(sample, relations, likely)
        found = Search(sample, probe, relations).explanations(rates)
        if not found and rates is not list and is_too_slow_to_follow(sample, relations, likely):
            found = [Explanation(rates()[-1])]
        texts = [", and ".join(each.claims().values()) for each in found]
        if len(found) > 1:
            self._say(
                f"it does not follow the simulator. Either {'; or '.join(texts)}. Each fits, so nothing is changed. "
                "Correct the file, or state its rate with --demo-rate."
            )
        if len(found) != 1:
            return paths
        other = " For another rate, give --demo-rate." if found[0].rate != 1 else ""
        self._say(f"by the simulator's steps, {texts[0]}. That is mended.{other}")
        self._reach = 1 + abs(found[0].shift) + (found[0].rate != 1) * int(np.ceil(1 / found[0].rate))
        return [found[0].undo(path, self._spaces.action) for path in paths]

    def _converted(self, paths: list[Path], units: Units) -> list[Path]:
        space, columns = self._spaces.observation, self.columns[units.columns]
        names = [self._features.names()[column] for column in columns]
        which = "all its observations" if units.is_all else listing(names)
        about = "" if units.is_certain else "about "
        claim = f"{which} seem to be in other units, {about}{units.factor:,.6g} times the simulator's"
        if not (units.is_certain and len(self.columns) == space.size):
            raise DemonstrationError(f"{self._name}: {claim}. Divide them by that, and save it again. {_AS_IT_IS}")
        self._say(f"{claim}. They are divided by that, and then follow the simulator exactly.")
        factors = np.ones(space.size, np.float32)
        factors[columns] = units.factor
        states = ("observations", "next_observations")
        return [
            {**path, **{name: flat_observations(path[name], space) / factors for name in states if name in path}}
            for path in paths
        ]

    def _counted_from_zero(self, paths: list[Path]) -> list[Path]:
        """Choices that all lie in the space once they are moved by one, and not before, need no dynamics to tell."""
        space = self._spaces.action
        if not space.categorical:
            return paths
        try:
            actions = np.concatenate([values_in(path["actions"], space) for path in paths])
        except (KeyError, DemonstrationError):
            return paths
        beyond, below = (actions - space.high).max(), (space.low - actions).max()
        if max(beyond, below) != 1 or beyond + below > 0:
            return paths
        mend = Explanation(offset=-1 if beyond == 1 else 1)
        self._say(f"{mend.claims()['range']}. That is mended.")
        return [mend.undo(path, space) for path in paths]

    def _with_endings(self, paths: list[Path], alone: set[str]) -> list[Path]:
        """A file with one episode and no flags is read as cut off, so its `truncated` says nothing."""
        assert self.probe
        unsaid = [
            index
            for index, path in enumerate(paths)
            if not path["terminated"] and episode_length(path) < self._spaces.max_pathlength - (self._reach > 1)
            if not path["truncated"] or path["source"] in alone
        ]
        if not unsaid:
            return paths
        found = find_endings([paths[index] for index in unsaid], self.probe, self._spaces, self.view, self._reach)
        paths = list(paths)
        for index, finished in zip(unsaid, found):
            if finished is not None:
                paths[index] = {**paths[index], "terminated": finished, "truncated": not finished}
        count = found.count(True)
        if count:
            where = "where the simulator terminates" if self.probe.setter else "in states that they reach only then"
            self._say(
                f"it does not say why episodes end. {count:,} of {len(paths):,} stop {where}, and count as terminated."
            )
        return paths
