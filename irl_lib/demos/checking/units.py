"""States that were recorded in other units, or normalised."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from irl_lib.demos.checking.explanations import HOLDS, Relations, Sample, fitting_rates, mends
from irl_lib.demos.checking.probe import Probe

#: Decimal prefixes, degrees, turns, revolutions a minute, inches, feet, km/h and minutes.
_CONVERSIONS = np.array([2, 5, 10, 100, 1e3, 1e4, 1e6, 57.29578, 6.283185, 9.549297, 39.37008, 3.28084, 3.6, 60])
_MOST_GUESSES, _EXACT = 8, 0.05


class Units(NamedTuple):
    """These columns of the compared states are `factor` times the simulator's."""

    columns: np.ndarray
    factor: float
    is_all: bool
    #: Whether every step then follows the simulator exactly, so that nothing is left to doubt.
    is_certain: bool


def _size(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(rows).sum(axis=0) / max(len(rows), 1))


def _mismatch(sizes: np.ndarray, usual: np.ndarray, within: Any) -> np.ndarray:
    """An error on the scale of the relations': a size that is off by the factor `within` only just holds."""
    known = usual > 1e-9
    logs = np.log(np.maximum(sizes, 1e-300) / np.maximum(usual, 1e-9)) / np.log(within)
    return np.minimum(HOLDS * np.square(logs[known]), 2)


def other_units(sample: Sample, probe: Probe, relations: Relations) -> Units | None:
    """Find columns that one factor brings in line with the simulator's starts and with its dynamics.

    Neither would do alone: a recording may start anywhere, and linear dynamics hold in any unit.
    """
    places, states, changes = sample.steps()
    actions = None if sample.actions is None else probe.env.spaces.action.clip(sample.actions[places.astype(int)])
    firsts = sample.firsts[sample.lasts[sample.firsts] > sample.firsts]
    starts, moves = _size(sample.states[firsts]), _size(sample.states[firsts + 1] - sample.states[firsts])
    usual_starts, usual_moves = _size(probe.starts), _size(probe.first_changes)
    # A few starts say less about the size of all, and they may all lie near zero by chance.
    leeway, chance = 1.5 + 6 / len(firsts), 1e4 ** (1 / len(firsts))
    spread = probe.starts.std(axis=0) / np.maximum(usual_starts, 1e-9)

    def errors(factors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        within = np.where(starts / factors < usual_starts, max(leeway, chance), leeway)
        return (
            _mismatch(starts / factors, usual_starts, 1.15 * within**spread),
            _mismatch(moves / factors, usual_moves, 2 * within),
            relations.errors(states / factors, changes / factors, actions),
        )

    def misfit(columns: np.ndarray, factor: float) -> float:
        start, move, relation = errors(np.where(columns, factor, 1.0))
        return float(start.sum() + move.sum() / 2 + np.log(np.minimum(relation, 1) + 0.02).sum() / 2)

    plain = errors(np.ones(len(starts)))
    with np.errstate(all="ignore"):
        ratios = np.log(np.where(usual_starts > 1e-9, starts / usual_starts, moves / usual_moves))
    far = np.flatnonzero(np.isfinite(ratios) & (abs(ratios) > np.log(1.7)))
    # If the starts fit as they are, only columns that start at zero may be in other units, and a relation must say so.
    if not len(far) or np.concatenate([plain[0], plain[2][relations.own_errors(actions) < _EXACT], [0]]).max() < HOLDS:
        return None
    guesses = np.unique(np.quantile(ratios[far], np.linspace(0, 1, min(len(far), _MOST_GUESSES))))
    moving = starts + _size(changes) > 0
    options = [(each, np.exp(guess)) for guess in guesses for each in (moving, abs(ratios - guess) < abs(ratios))]
    columns, factor = min(options, key=lambda option: misfit(*option))
    for reach in (2, 1.2, 1.03):
        factor = min(factor * np.geomspace(1 / reach, reach, 9), key=lambda each: misfit(columns, each))
        for toggled in np.eye(len(columns), dtype=bool)[moving] if len(columns) <= 20 or reach == 2 else ():
            columns = min(columns, columns ^ toggled, key=lambda each: misfit(each, factor))
    usual = min([*_CONVERSIONS, *(1 / _CONVERSIONS)], key=lambda each: abs(np.log(each / factor)))
    factor = usual if misfit(columns, usual) < misfit(columns, factor) + 0.5 else float(f"{factor:.3g}")
    start, move, relation = errors(np.where(columns, factor, 1.0))
    if abs(np.log(factor)) < np.log(1.7) or (start > HOLDS).sum() > 0.1 * len(start):
        return None
    # Starts alone prove nothing, and nor does the size of first steps, which an expert chooses.
    has_proof = mends(start, plain[0]) and bool((plain[0] > 2 * HOLDS).any())
    if not has_proof and ((relation < _EXACT) & (plain[2] > HOLDS)).sum() > len(relation) / 5:
        # Velocities in other units look just like another rate, which is the more common.
        free = [relations.errors(*sample.steps(rate)[1:]) for rate in [1, *fitting_rates(sample, relations)]]
        has_proof = not any(mends(each, free[0]) for each in free[1:])
    were_moves_off = (plain[1] > HOLDS).sum() >= (columns & (usual_moves > 1e-9)).sum() / 2
    if not (has_proof and (were_moves_off or mends(relation, plain[2]))):
        return None
    if not (mends(np.concatenate([move, relation]), np.concatenate(plain[1:]))):
        return None
    is_exact = actions is not None and len(relation) > 0 and relation.max() < 0.01 and start.max(initial=0) < HOLDS
    return Units(
        np.flatnonzero(columns),
        float(factor),
        bool(columns[moving].all()),
        bool(is_exact and mends(relation, plain[2])),
    )


def looks_normalised(sample: Sample, probe: Probe, relations: Relations) -> bool:
    """Whether all columns have one mean and spread or one range, unlike the simulator's, and do not move as its do."""

    def is_standard(states: np.ndarray) -> bool:
        states = states[:, np.ptp(states, axis=0) > 0]
        if states.shape[1] < 2:
            return False
        by_moments = (abs(states.mean(axis=0)) < 0.6) & (abs(np.log(states.std(axis=0))) < 0.5)
        by_range = (abs(states.max(axis=0) - 0.95) < 0.051) & (abs(states.min(axis=0) % 1 - 0.05) < 0.051)
        return bool(max(by_moments.mean(), by_range.mean()) >= 0.8)

    if not is_standard(sample.states) or is_standard(probe.transitions()[0]):
        return False
    errors, (low, high) = relations.errors(*sample.steps()[1:]), sample.bounds
    is_outside = ((sample.states < low - 0.3) | (sample.states > high + 0.3)).any()
    is_possible = not is_outside and probe.could_start(sample.states[sample.firsts], 0.1).mean() > 0.5
    # Noise breaks relations too, but then in every column a change mostly undoes a part of the one before.
    changes = np.diff(sample.states, axis=0)
    is_noisy = (changes[1:] * changes[:-1] < 0).mean(axis=0)[changes.any(axis=0)].min() > 0.5
    return bool(3 * (errors > HOLDS).sum() >= max(len(errors), 1) and not is_possible and not is_noisy)
