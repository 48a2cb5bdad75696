from __future__ import annotations

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from irl_lib.demos.checking.transitions import to_transitions
from irl_lib.envs.spaces import Space, Spaces
from irl_lib.errors import DemonstrationError
from tests.toys import POINT

PLANE, UNIT = Box(-10, 10, (2,)), Box(-1, 1, (1,))
ROWS = np.arange(6.0).reshape(3, 2)


def convert(paths, observation=PLANE, action=UNIT, need_actions=False, need_next=False):
    spaces = Spaces(Space.of(observation), Space.of(action), 100)
    return to_transitions(paths, spaces, need_actions=need_actions, need_next=need_next)


def test_no_pair_crosses_the_end_of_an_episode():
    paths = [{"observation": ROWS.tolist(), "action": [0.0, 0.1, 0.2]}, {"obs": -ROWS, "acts": [[0.5], [0.75]]}]
    rows = convert(paths, need_actions=True, need_next=True)
    np.testing.assert_array_equal(rows.observations, [*ROWS[:2], *-ROWS[:2]])
    np.testing.assert_array_equal(rows.next_observations, [*ROWS[1:], *-ROWS[1:]])
    np.testing.assert_allclose(rows.actions, [[0], [0.1], [0.5], [0.75]])
    assert (rows.observations.dtype, rows.episode_lengths.tolist()) == (np.float32, [3, 2])
    assert len(convert(paths).observations) == 5


def test_no_pair_crosses_a_gap_in_the_timesteps():
    rows = convert([{"obs": ROWS, "timesteps": [0, 4, 5], "rewards": [1, 1, 1]}], need_next=True)
    assert (rows.observations.tolist(), rows.next_observations.tolist()) == ([[2, 3]], [[4, 5]])
    assert (rows.episode_lengths.tolist(), rows.mean_return) == ([6], None)


def test_endings_and_returns_are_kept_for_each_episode():
    rows = convert([{"obs": ROWS, "rews": [1, 2, 3], "terminated": True}, {"obs": ROWS, "rews": [0, 0, 2]}])
    assert (rows.terminated.tolist(), rows.truncated.tolist(), rows.mean_return) == ([True, False], [False, False], 4)


@pytest.mark.parametrize(
    ("space", "given", "expected"),
    [
        (Discrete(3), [2, 0, 1], [2, 0, 1]),
        (Discrete(3), [[2.0], [0.0], [1.0]], [2, 0, 1]),
        (Discrete(3, start=-1), np.eye(3)[[2, 0, 1]], [1, -1, 0]),
        (MultiDiscrete([2, 3]), [[0, 1, 0, 0, 1]] * 3, [[1, 2]] * 3),
        (MultiBinary(2), [[True, False]] * 3, [[1, 0]] * 3),
    ],
)
def test_discrete_actions_are_understood_in_every_form(space, given, expected):
    rows = convert([{"obs": ROWS, "actions": given}], action=space, need_actions=True)
    assert (rows.actions.tolist(), rows.actions.dtype, rows.warnings) == (expected, space.dtype, [])


NESTED = Dict(cell=Discrete(2), pair=Tuple([Box(0, 9, (1, 2)), Discrete(3)]))


@pytest.mark.parametrize(
    "given",
    [
        {"pair": (np.array([[[4, 5]]]), [2]), "cell": [1]},
        [{"cell": 1, "pair": ([[4, 5]], 2)}],
        [[0, 1, 4, 5, 0, 0, 1]],
        [[1, 4, 5, 2]],
    ],
    ids=["by key", "by step", "flat and one-hot", "flat"],
)
def test_nested_observations_are_flattened_as_the_learners_are(given):
    learner = Space.of(NESTED).flatten_one({"cell": 1, "pair": ([[4, 5]], 2)})
    assert convert([{"obs": given}], NESTED).observations.tolist() == [learner.tolist()] == [[0, 1, 4, 5, 0, 0, 1]]


def test_actions_are_clipped_with_a_warning():
    rows = convert([{"obs": ROWS, "actions": [-3.0, 0.5, 1.0], "source": "mine.npz"}], need_actions=True)
    assert rows.actions.tolist() == [[-1], [0.5], [1]]
    assert rows.warnings[0].startswith("mine.npz: 33.3% of the action values lie outside")


def test_observations_that_look_normalised_get_a_warning():
    assert convert([{"obs": [[10.5, 0]]}]).warnings == []
    assert "column 1 runs from -13 to -13" in convert([{"obs": [[0, -13]]}]).warnings[0]
    rows = np.random.default_rng(0).random((200, 2))
    unbounded = Box(-np.inf, np.inf, (2,))
    assert convert([{"obs": rows}], unbounded).warnings == []
    assert "normalised" in convert([{"obs": (rows - rows.mean(0)) / rows.std(0)}], unbounded).warnings[0]


def test_bad_actions_matter_only_to_a_method_that_needs_them():
    assert convert([{"obs": ROWS, "actions": [np.nan]}]).actions is None


@pytest.mark.parametrize(
    ("path", "options", "cause"),
    [
        ({"obs": np.eye(3)}, {}, r"shape \(3,\), but the environment's have shape \(2,\)"),
        ({"obs": np.ones((1, 3, 2))}, {"observation": Box(0, 1, (2, 3))}, r"\(3, 2\).*\(2, 3\)"),
        ({"obs": {"cell": [1]}}, {"observation": NESTED}, r"\{'cell': \(\)\}.*Dict\(cell"),
        ({"obs": [5]}, {"observation": Discrete(3)}, r"outside Discrete\(3\)"),
        ({"obs": [[1e300, 0]]}, {}, "too large"),
        ({"obs": ROWS}, {"need_actions": True}, "no actions, which bc"),
        ({"obs": ROWS, "acts": ROWS}, {"need_actions": True}, r"actions have shape \(2,\).*\(1,\)"),
        ({"obs": ROWS, "acts": ROWS}, {"need_actions": True, "action": Discrete(2)}, "not one-hot"),
        ({"obs": ROWS, "acts": [0, 0.5, 1]}, {"need_actions": True, "action": Discrete(2)}, "whole numbers"),
        ({"obs": ROWS[:1]}, {"need_next": True}, "pairs of consecutive observations"),
    ],
)
def test_a_misfit_is_refused_with_the_file_and_the_cause(path, options, cause):
    with pytest.raises(DemonstrationError, match=f"^mine.npz: .*{cause}"):
        convert([{**path, "source": "mine.npz"}], **options)


def test_the_experts_return_is_taken_over_the_steps_that_a_learner_gets():
    paths = [{"observations": np.arange(60.0).reshape(30, 2), "rewards": np.ones(30)}]
    assert to_transitions(paths, POINT, need_actions=False, need_next=False).mean_return == POINT.max_pathlength
