import gymnasium
import numpy as np
import pytest

from irl_lib.algos import BC
from irl_lib.demos import load_expert_rollouts, record_rollouts, save_rollouts
from irl_lib.envs.spaces import Space, as_rows
from irl_lib.runs.folder import load_policy
from tests.toys import Point, sample, small_imitator, small_trpo

OFFSET = 1.7e9


class Far(gymnasium.ObservationWrapper):
    """A Point whose coordinates are as large as timestamps."""

    def __init__(self):
        super().__init__(Point())
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def observation(self, observation):
        return observation.astype(np.float64) + OFFSET


def test_rows_are_float32_unless_that_would_lose_them():
    assert as_rows([0.5, 9e4, 9e4]).dtype == as_rows(np.float32([OFFSET])).dtype == np.float32
    assert as_rows([0.5, OFFSET + 1]).tolist() == [0.5, OFFSET + 1]
    space = Space.of(gymnasium.spaces.Dict(a=gymnasium.spaces.Discrete(2), t=gymnasium.spaces.Box(0, 2**40, (1,), int)))
    assert space.flatten_one({"a": 1, "t": [2**31 + 1]}).tolist() == [0, 1, 2**31 + 1]


def test_observations_far_from_zero_reach_the_policy_the_reward_and_the_gate_as_ordinary_ones_do(tmp_path):
    save_rollouts(tmp_path / "far.npz", record_rollouts(Far, lambda x: -3 * (x - OFFSET), 5))
    with small_imitator(Far, experts=load_expert_rollouts(tmp_path / "far.npz")) as model:
        model.learn(400, progress=False).save(tmp_path / "run")
        (path, *_), policy = sample(model.algo, 40), load_policy(tmp_path / "run")
    rows = path["observations"]
    np.testing.assert_allclose(path["next_observations"] - rows, 0.2 * path["actions"].clip(-1, 1), atol=1e-5)
    for seen in (policy.ob_rms(rows), model.discriminator.filter(model.discriminator.features(rows, None, rows))):
        assert seen.dtype == np.float32 and len(np.unique(seen[:, 0])) == len(rows)
    assert len(np.unique(policy.dist_info(rows)["gate_dist"][:, 0])) > len(rows) / 2
    assert policy.act(rows[3], True)[0] == pytest.approx(policy.dist_info(rows)["action_dist_mu"][3], abs=1e-5)


def test_cloning_learns_whole_number_actions_from_observations_far_from_zero():
    class Stepped(Far):
        action_space = gymnasium.spaces.Box(-2, 2, (2,), np.int64)

        def step(self, action):
            assert action.dtype == np.int64
            return super().step(np.float32(action / 2))

    def expert(observation):
        return np.rint(np.clip(4 * (OFFSET - observation), -2, 2))

    demos = record_rollouts(Stepped, expert, 100, max_pathlength=4)
    with BC(Stepped, demos, workers=0) as model:
        model.learn(500, progress=False)
    states = OFFSET + np.array([[0.5, -0.5], [0.25, 0], [-0.25, 0.8]])
    assert [model.policy.act(state, True)[0].tolist() for state in states] == expert(states).tolist()


def test_frames_stay_bytes_in_the_paths_of_a_policy_that_asks_for_them():
    class Frames(gymnasium.ObservationWrapper):
        def __init__(self):
            super().__init__(Point())
            self.observation_space = gymnasium.spaces.Box(0, 255, (2, 3), np.uint8)

        def observation(self, _):
            return np.arange(6, dtype=np.uint8).reshape(2, 3) + np.uint8(self.env.t)

    for env in (Frames, lambda: gymnasium.vector.SyncVectorEnv([Frames] * 2)):
        algo = small_trpo(env)
        algo.policy.row_dtype = np.uint8
        path = sample(algo, 40)[0]
        assert path["observations"].dtype == path["next_observations"].dtype == np.uint8
        np.testing.assert_array_equal(path["next_observations"], np.arange(6) + np.arange(1, 21)[:, None])
