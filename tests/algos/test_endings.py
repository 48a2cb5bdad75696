"""For every method and form of reward, an ending is worth what the demonstrations imply."""

import gymnasium
import numpy as np
import pytest

from irl_lib import load, load_reward
from irl_lib.algos import AIRL, GAIL, BayesianGAIL, OptionGAN
from irl_lib.algos.rl.off_policy_imitation import learned_rewards
from irl_lib.demos import record_rollouts
from irl_lib.discriminators import Discriminator
from irl_lib.samplers.paths import concatenate
from tests.toys import SMALL, Point, point_experts, sample

GAMMA = 0.9
TINY = dict(hidden_sizes=(4,), gradient_penalty_weight=0, compile=False, batch_size=None)


class Exit(gymnasium.Env):
    """Action 1 may end the episode. The observations are noise, so only the ending can tell what the expert wants."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        return self.np_random.random(1, np.float32), 0.0, bool(action and self.np_random.random() < 0.05), False, {}


class Constant(Discriminator):
    """A user's own reward, which says nothing about endings."""

    value: float = -1.0

    def step(self, observations, labels):
        return {}

    def get_reward(self, observations):
        return np.full(len(observations), self.value)


@pytest.mark.parametrize("finishes", [False, True], ids=["the expert survives", "the expert finishes"])
@pytest.mark.parametrize(
    ("method", "reward"),
    [
        *((GAIL, dict(TINY, reward=form)) for form in ("neg_log_one_minus_d", "d", "log_d", "logit")),
        (OptionGAN, dict(TINY, reward="log_d")),
        (BayesianGAIL, dict(TINY, reward="log_d")),
        (AIRL, TINY),
        (GAIL, Constant),
        (GAIL, lambda: Constant(value=1.0)),
    ],
)
def test_ending_beats_going_on_only_where_the_expert_finishes(method, reward, finishes, tmp_path):
    experts = record_rollouts(Exit, lambda _: int(finishes), 8, max_pathlength=100)
    discriminator = reward() if callable(reward) else reward
    settings = dict(SMALL, gamma=GAMMA, max_pathlength=100, normalize_rewards=False)
    with method(Exit, experts, discriminator=discriminator, **settings) as model:
        paths = model.reward_paths(sample(model.algo, 600))
        model.save(tmp_path)
    ended = [path for path in paths if path["terminated"]]
    assert len(ended) > 3

    def check(endings, steps):
        going_on = GAMMA / (1 - GAMMA) * np.mean(steps)
        assert np.mean(endings) > going_on + 0.5 if finishes else np.max(endings) < going_on - 0.5

    check([path["rewards"][-1] - path["raw_rewards"][-1] for path in ended], concatenate(paths, "raw_rewards"))
    saved = load_reward(tmp_path)
    steps, endings = saved.score_paths(ended)
    check(endings, steps)


def test_a_saved_reward_keeps_the_floor_of_the_runs_first_poor_steps_also_after_a_resume(tmp_path):
    class Distance(Constant):
        def get_reward(self, observations):
            return -np.abs(observations[:, 0])

    def at(x):
        return [{"observations": np.full((4, 2), x), "terminated": True, "timesteps": np.arange(4)}]

    model = GAIL(Point, point_experts(), discriminator=Distance, gamma=GAMMA, normalize_rewards=False)
    model.reward_paths(at(5.0))
    model.save(tmp_path / "early")
    model = load(tmp_path / "early", Point)
    np.testing.assert_allclose(model.reward_paths(at(1.0))[0]["rewards"], [-1, -1, -1, -1 + 9 * -2])
    model.save(tmp_path / "late")
    assert load_reward(tmp_path / "late").ending([0, 0]) == pytest.approx(9 * -10)


@pytest.mark.parametrize(("absorbing", "last"), [(True, -1 + 9 * -2), (False, -1)])
def test_rows_of_a_replay_pool_get_the_floor_too_unless_absorbing_states_are_off(absorbing, last):
    settings = dict(algo="ddpg", gamma=GAMMA, normalize_rewards=False, absorbing_states=absorbing)
    model = GAIL(Point, point_experts(), discriminator=Constant, **settings)
    model.reward_paths([{"observations": np.zeros((4, 2)), "terminated": False}])
    rows = {name: np.zeros((2, 2)) for name in ("observations", "actions", "next_observations")}
    paid = learned_rewards(model, {**rows, "timesteps": np.arange(2), "terminated": np.array([False, True])})
    np.testing.assert_allclose(paid, [-1, last])
