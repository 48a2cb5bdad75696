import numpy as np
import pytest
from gymnasium import spaces

from irl_lib.algos import BC
from irl_lib.algos.pretraining.exploring import Explorer
from irl_lib.algos.pretraining.inverse_model import InverseModel
from irl_lib.algos.pretraining.recovery import labels_from, recovery_jobs
from irl_lib.demos import record_rollouts
from irl_lib.demos.checking.transitions import to_transitions
from irl_lib.envs.resets import find_state_setter
from irl_lib.envs.source import EnvSource
from irl_lib.samplers.random_agent import random_actions
from tests.toys import Point


class Settable(Point):
    def set_observation(self, observation):
        self.x = observation.copy()


class Geared(Settable):
    """Its actions are `gear` times the Point's, in a space of any bounds."""

    def __init__(self, bound, gear, dtype=np.float32):
        super().__init__()
        self.action_space, self.gear = spaces.Box(-bound, bound, (2,), dtype), gear

    def step(self, action):
        self.x, self.t = np.float32(self.x + 0.2 * action / self.gear), self.t + 1
        return self.x, -float(self.x @ self.x), False, self.t == self.limit, {}


class Switches(Geared):
    def __init__(self):
        super().__init__(1, 4)
        self.action_space = spaces.MultiDiscrete([3, 3])

    def step(self, action):
        return super().step(action - 1)


def demonstrations(recipe, expert, episodes=10):
    env = EnvSource(recipe).make()
    paths = record_rollouts(recipe, expert, episodes)
    return env, to_transitions(paths, env.spaces, need_actions=True, need_next=True)


def recover(env, demos):
    rng = np.random.default_rng(0)
    setter, _ = find_state_setter(env, random_actions(env.spaces.action, rng, 48), 0)
    solved = [job(env) for job in recovery_jobs(demos, setter, 80_000, 10, rng)]
    rows = np.concatenate([part.rows for part in solved])
    return (*labels_from(solved, demos, env.spaces.action), demos.actions[rows].reshape(len(rows), -1))


CASES = {
    "box": (Settable, lambda x: np.clip(-3 * x, -1, 1), 1),
    "loose bounds": (lambda: Geared(1000, 1), lambda x: -x, 1),
    "no bounds": (lambda: Geared(np.inf, 200), lambda x: -200 * x, 200),
    "whole numbers": (lambda: Geared(5, 5, np.int64), lambda x: np.round(-5 * x), 5),
    "several choices": (Switches, lambda x: 1 - np.sign(x.round(1)).astype(int), 0),
    "one choice": ("CartPole-v1", lambda x: int(x[2] + x[3] > 0), 0),
    "an angle": ("Pendulum-v1", lambda x: np.clip(x[2:], -2, 2), 2),
}


@pytest.mark.parametrize("case", CASES)
def test_the_simulator_gives_back_the_experts_actions(case):
    recipe, expert, size = CASES[case]
    labels, fitted, true = recover(*demonstrations(recipe, expert, 2))
    assert fitted > 0.95 and abs(labels.actions - true).mean() <= 0.01 * size


def test_recovery_gives_up_early_on_noisy_states():
    env, demos = demonstrations("Pendulum-v1", lambda x: np.clip(x[2:], -2, 2), 2)
    noise = np.float32(np.random.default_rng(0).normal(0, 0.1, demos.observations.shape))
    labels, fitted, _ = recover(env, demos._replace(observations=demos.observations + noise))
    assert fitted < 0.2 and len(labels.actions) < len(demos.observations) / 4


def test_an_action_that_moves_nothing_is_not_trusted():
    class Jammed(Settable):
        def step(self, action):
            return super().step(action * np.float32([1, 0]))

    labels, _, _ = recover(*demonstrations(Jammed, lambda x: np.clip(-3 * x, -1, 1), 2))
    np.testing.assert_allclose(labels.trust.mean(axis=0), [0.9, 0], atol=0.1)


@pytest.mark.parametrize("case", ["box", "several choices", "loose bounds", "no bounds"])
def test_the_inverse_model_finds_the_experts_actions_and_their_scale(case):
    recipe, expert, size = CASES[case]
    (env, demos), rng = demonstrations(recipe, expert), np.random.default_rng(0)
    explorer = Explorer(demos, env.spaces.action, rng)

    def explore():
        return [job(env) for job in explorer.jobs([None], 1000, None, 0.3)]

    assert explorer.rescale(explore()) == ("bounds" in case) and not explorer.rescale(explore())
    explorer.remember(explore())
    labels, _ = InverseModel(explorer, env.spaces.action, (32,), 496).label(rng)
    assert abs(labels.actions - demos.actions).mean() <= 0.07 * size


def test_the_inverse_model_labels_states_as_noisy_as_the_demonstrations_too():
    (env, demos), rng = demonstrations("CartPole-v1", CASES["one choice"][1], 2), np.random.default_rng(0)
    spread = demos.observations.std(axis=0)
    noise = rng.normal(0, 0.03, (2, *demos.observations.shape)) * spread
    noisy = demos._replace(
        observations=demos.observations + noise[0], next_observations=demos.next_observations + noise[1]
    )
    explorer = Explorer(noisy, env.spaces.action, rng)
    explorer.remember([job(env) for job in explorer.jobs([None], 500, None, 0.3)])
    own, *copies = np.split(InverseModel(explorer, env.spaces.action, (4,), 8).label(rng)[0].observations, 4)
    assert np.std((copies - own) / spread) == pytest.approx(0.03, rel=0.3)


@pytest.mark.parametrize("case", ["loose bounds", "no bounds", "whole numbers"])
def test_plain_cloning_takes_the_scale_of_the_actions_from_the_data(case):
    recipe, expert, size = CASES[case]
    paths = record_rollouts(recipe, expert, 10)
    model = BC(recipe, paths, hidden_sizes=(8,), clone_learning_rate=0.01, judge=False).learn(600, progress=False)
    states = np.float32([path["observations"][0] for path in paths])
    actions = [model.policy.act(state, deterministic=True)[0] for state in states]
    assert abs(actions - expert(states)).mean() < 0.1 * size < abs(expert(states)).mean() / 3
