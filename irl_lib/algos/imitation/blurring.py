"""Noisy copies of labelled states, which settle what a clone does where the expert's rows leave that open."""

from __future__ import annotations

import numpy as np

from irl_lib.algos.imitation.labels import Labels
from irl_lib.envs.spaces import Space

#: The most numbers that the states of a clone's labels may hold, copies included.
MOST_NUMBERS = 50_000_000
_ROWS = 32_000


def takes_noise(labels: Labels) -> bool:
    """Whether the states are floats, and few enough to copy. Other labels are left as they are."""
    return labels.observations.dtype.kind == "f" and _times(labels) * labels.observations.size <= MOST_NUMBERS


def blurred(labels: Labels, blur: float, rng: np.random.Generator) -> Labels:
    """Copies with `blur` deviations of noise on the states alone, which keep a clone from reacting sharply."""
    if not (blur and takes_noise(labels)):
        return labels
    copies = _copies(labels)
    noise = blur * labels.observations.std(axis=0) * rng.standard_normal(copies.observations.shape, np.float32)
    return copies._replace(observations=copies.observations + noise)


def blurred_linearly(labels: Labels, blur: float, space: Space, rng: np.random.Generator) -> Labels:
    """Copies with noise that is shaped like the states' spread, and Box actions that follow it as a linear fit does.

    An expert that holds a pose is nearly linear, but shows its gains only in the few steps before it comes to rest.
    A network can fit those steps with far higher gains around the pose, and then shakes there.
    """
    if not takes_noise(labels):
        return labels
    copies = _copies(labels)
    states, actions = (values - values.mean(axis=0, dtype=float) for values in (labels.observations, labels.actions))
    # Going by the principal axes needs no division, so columns that are constant or repeat each other do no harm.
    coordinates, spreads, axes = np.linalg.svd(states, full_matrices=False)
    noise = blur / np.sqrt(len(states)) * rng.standard_normal((len(copies.actions), len(spreads)))
    return copies._replace(
        observations=(copies.observations + (noise * spreads) @ axes).astype(labels.observations.dtype),
        actions=np.clip(copies.actions + noise @ (coordinates.T @ actions), space.low, space.high).astype(np.float32),
    )


def _times(labels: Labels) -> int:
    return -(-_ROWS // len(labels.actions))


def _copies(labels: Labels) -> Labels:
    rows = np.tile(np.arange(len(labels.actions)), _times(labels))
    return Labels(*(values if values is None else values[rows] for values in labels))  # type: ignore[arg-type]
