import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from scipy.special import logsumexp, softmax
from scipy.stats import norm

import irl_lib
from irl_lib import UsageError
from irl_lib.algos import BC, PPO, DAgger
from irl_lib.demos import record_rollouts
from irl_lib.nn.ops import NUMPY
from irl_lib.policies import ConvolutionalMixturePolicy, LSTMPolicy, MixturePolicy
from tests.pixels import Spot
from tests.toys import Point, Recall, point_experts, sized

QUICK = dict(patience=2, clone_learning_rate=3e-3, judge=False)


class Fork(gymnasium.Env):
    """Going far to the left or to the right pays. Their average, straight on, does not."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(abs(action[0]) > 0.6), True, False, {}


class Track(Fork):
    """Pays for the way made in 12 steps. The observation says whether it has left the start."""

    def reset(self, seed=None, options=None):
        self.x, self.t = np.zeros(1, np.float32), 0
        return self.x, {}

    def step(self, action):
        push = action * (action > 0.4)  # friction holds against less
        self.x, self.t = self.x + push / 12, self.t + 1
        return np.sign(self.x), float(push[0]), False, self.t == 12, {}


class Hesitant:
    """Waits three steps in every episode, and then goes."""

    def reset(self):
        self.t = 0

    def __call__(self, observation):
        self.t += 1
        return np.float32([0.8 * (self.t > 3)])


def clone(env, experts, **settings):
    with BC(env, experts, **{**QUICK, "hidden_sizes": (16,), **settings}) as model:
        return model.learn(2000, progress=False)


def test_a_mixture_takes_one_of_two_ways_where_a_gaussian_takes_their_average():
    rng = np.random.default_rng(1)  # the environment's own seed is 0
    experts = record_rollouts(Fork, lambda _: np.float32([rng.choice([-0.8, 0.8], p=[0.4, 0.6])]), 400)
    assert clone(Fork, experts).evaluate(20)["mean_return"] == 0
    mixed = clone(Fork, experts, policy=MixturePolicy, components=2)
    assert mixed.evaluate(20)["mean_return"] == 1
    actions = mixed.policy.act(np.zeros((2000, 1), np.float32))[0]
    assert (abs(abs(actions) - 0.8) < 0.2).mean() > 0.95 and 0.3 < (actions < 0).mean() < 0.5


@pytest.mark.parametrize("settings, way", [({}, 0), (dict(chunk=6), 7.2), (dict(history=4), 7.2)])
def test_chunks_or_a_history_get_past_a_pause_that_holds_a_single_step_for_ever(settings, way):
    expert = Hesitant()
    experts = record_rollouts(Track, expert, 20, on_reset=expert.reset)
    model = clone(Track, experts, policy=MixturePolicy, components=2, patience=6, **settings)
    assert model.evaluate(1)["mean_return"] == pytest.approx(way, abs=1)


def test_an_lstm_is_cloned_through_its_memory():
    signs = []

    def expert(observation):
        signs.extend(observation[:1][observation[:1] != 0])
        return int(signs[-1] > 0) if observation[1] else 0

    model = clone(Recall, record_rollouts(Recall, expert, 60), policy=LSTMPolicy, n_lstm=4, patience=1)
    assert model.evaluate(20)["mean_return"] == 1


def test_the_likelihood_is_that_of_a_mixture_of_gaussians():
    policy, rng = sized(MixturePolicy(components=3, chunk=2)), np.random.default_rng(0)
    logits, means, logstds = rng.normal(size=(5, 3)), rng.normal(size=(5, 3, 4)), rng.normal(-2, 1, (5, 3, 4))
    chunks = rng.normal(size=(5, 4))
    each = norm.logpdf(chunks[:, None], means, np.exp(logstds)).sum(axis=2)
    dist = {"mixture_logits": logits, "mixture_mu": means, "mixture_logstd": logstds}
    np.testing.assert_allclose(policy.log_likelihood(NUMPY, dist, chunks), logsumexp(each, 1, softmax(logits, 1)))


def test_chunks_and_histories_stay_inside_their_episodes():
    policy, episodes = sized(MixturePolicy(chunk=3, history=3, use_ob_rms=False)), np.array([0, 0, 0, 1, 1])
    rows = np.repeat(np.float32([1, 2, 3, 4, 5])[:, None], 2, axis=1)
    assert policy.chunks_of(rows, episodes)[:, ::2].tolist() == [[1, 2, 3], [2, 3, 3], [3, 3, 3], [4, 5, 5], [5, 5, 5]]
    assert policy.memory_along(rows, episodes)[:, :4:2].tolist() == [[0, 0], [1, 0], [2, 1], [0, 0], [4, 0]]
    memory = np.zeros((1, policy.memory_size), np.float32)
    for row in rows[:2]:
        memory = policy.step(row[None], memory, None)[2]
    assert memory[0, :4:2].tolist() == [2, 1]


def test_a_chunk_is_played_to_its_end_before_the_next_is_planned():
    policy, rows = sized(MixturePolicy(components=1, chunk=3)), np.random.default_rng(0).normal(size=(6, 2))
    actions = [policy.act(row, deterministic=True)[0] for row in rows]
    plans = policy.dist_info(rows.astype(np.float32))["mixture_mu"][::3].reshape(6, 2)
    np.testing.assert_allclose(actions, plans.clip(-1, 1), atol=1e-6)


def test_a_clone_of_images_with_a_history_saves_and_loads(tmp_path):
    class Pointing(Spot):
        action_space = spaces.Box(-1, 1, (1,))

        def step(self, action):
            return super().step(int(action[0] > 0))

    experts = record_rollouts(Pointing, lambda frame: np.float32([1 if frame[:, 4:].max() == 255 else -1]), 20)
    model = clone(Pointing, experts, policy=ConvolutionalMixturePolicy, history=2, components=2, filters=(4, 4))
    assert model.demos.observations.dtype == np.uint8
    model.save(tmp_path)
    assert irl_lib.load(tmp_path, Pointing).evaluate(5) == model.evaluate(5)
    assert model.evaluate(5)["mean_return"] > 8


def test_what_cannot_train_chunks_or_a_history_says_why():
    with pytest.raises(UsageError, match="log π"):
        PPO(Point, MixturePolicy())
    with pytest.raises(UsageError, match="chunk=1"):
        DAgger(Point, expert=lambda x: -x, policy=MixturePolicy, chunk=2)
    thinned = [{name: path[name][::2] for name in ("observations", "actions", "timesteps")} for path in point_experts()]
    with pytest.raises(UsageError, match="consecutive steps"):
        BC(Point, thinned, policy=MixturePolicy, history=2)
