"""The independent random streams that one seed gives. Their numbers decide every run, so none may change."""

from __future__ import annotations

import enum

import numpy as np


class Stream(enum.IntEnum):
    """What a stream is used for."""

    UPDATES = 1
    VALUE_WEIGHTS = 2
    POLICY_WEIGHTS = 3
    EXPERT_ROWS = 4
    REWARD = 5
    CLONING = 6
    JUDGING = 20
    HEAD_START = 21


def random_stream(seed: int, stream: Stream, *more: int) -> np.random.Generator:
    """The generator of one stream. Further numbers give further independent ones."""
    # An environment's stream is [seed, samplers' starts, environment], and the starts count from 1.
    return np.random.default_rng([seed, 0, 0, stream, *more])
