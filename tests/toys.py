"""Small environments, models and numerical helpers for the tests."""

import os
import pathlib
import subprocess
import sys
import textwrap

import gymnasium
import numpy as np
from gymnasium import spaces

from irl_lib.algos import GAIL, TRPO, OptionGAN
from irl_lib.demos import record_rollouts
from irl_lib.envs.source import EnvSource
from irl_lib.nn.params import flatten, unflatten
from irl_lib.policies import GaussianMLPPolicy, LinearVF
from irl_lib.state import snapshot

ROOT = pathlib.Path(__file__).resolve().parent.parent
SMALL = dict(timesteps_per_batch=200, n_envs=2, workers=0)


class Point(gymnasium.Env):
    """A point in the plane that is paid for being near the origin. Episodes end at `limit` steps or outside `wall`."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, limit=20, wall=np.inf, drift=0.0):
        self.limit, self.wall, self.drift = limit, wall, drift

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-1, 1, 2).astype(np.float32), 0
        return self.x, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.x += 0.2 * action + self.drift  # in place, as some real environments do
        self.t += 1
        return self.x, -float(self.x @ self.x), bool(abs(self.x).max() > self.wall), self.t == self.limit, {}


class Recall(gymnasium.Env):
    """Shows a sign, then nothing, and then asks for the sign. Guessing earns 0 and remembering 1."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.t = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.sign - 1, 0]), {}

    def step(self, action):
        self.t += 1
        reward = (1.0 if action == self.sign else -1.0) * (self.t == 3)
        return np.float32([0, self.t == 2]), reward, self.t == 3, False, {}


POINT = EnvSource(Point, max_pathlength=20).spaces


def point_experts(episodes=5):
    return record_rollouts(Point, lambda x: -3 * x, episodes)


def small_trpo(env=Point, cls=TRPO, policy=None, **settings):
    return cls(env, policy or GaussianMLPPolicy(hidden_sizes=(4,)), LinearVF(), **{**SMALL, **settings})


def small_imitator(env=Point, gated=True, experts=None, discriminator=None, **settings):
    parts = dict(
        policy=dict(hidden_sizes=(4,)),
        value_function="LinearVF",
        discriminator={"hidden_sizes": (4,), "gradient_penalty_weight": 0, "batch_size": 50, **(discriminator or {})},
    )
    return (OptionGAN if gated else GAIL)(env, experts or point_experts(), **{**SMALL, **parts, **settings})


def sample(algo, steps):
    """Paths from the learner's samplers, with no update."""
    algo.samplers.submit(algo.policy, steps, False)
    return algo.samplers.collect()


def same_future(model, loaded):
    """Check that a model and its loaded checkpoint take the same next step, once the model's episodes start again."""
    model.algo.samplers.close()
    for each in (model, loaded):
        each.step()
    for name in ("algo", "discriminator"):
        ours, theirs = (snapshot(getattr(each, name, None)) for each in (model, loaded))
        for tree in (ours, theirs) if name == "algo" else ():
            del tree["episodes"]
        np.testing.assert_equal(theirs, ours)


def sized(network, spaces=POINT, seed=0):
    network.setup(spaces, np.random.default_rng(seed))
    return network


def scramble(network, scale=0.5, seed=1):
    """Move the weights away from their near-zero start."""
    theta = flatten(network.params)
    network.params = unflatten(theta + scale * np.random.default_rng(seed).normal(size=theta.size), network.params)
    return network


def jacobian(f, x, step=1e-5):
    """Central differences in float64."""
    x = np.asarray(x, np.float64)
    return np.stack([(f(x + step * unit) - f(x - step * unit)) / (2 * step) for unit in np.eye(len(x))], axis=-1)


def python(*arguments, cwd=None, start=False):
    """Run a fresh interpreter that finds this checkout."""
    options = dict(cwd=cwd, env={**os.environ, "PYTHONPATH": str(ROOT)}, text=True)
    options.update(stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    command = [sys.executable, *map(str, arguments)]
    if start:
        return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **options)
    return subprocess.run(command, timeout=600, **options)


# It lets TensorFlow start without Keras, in half the time. For scripts that do not test how a process is treated.
QUICK_START = "from irl_lib.process import claim_process; claim_process()\n"


def run_script(source, folder, start=""):
    (folder / "script.py").write_text(start + textwrap.dedent(source), encoding="utf-8")
    result = python("script.py", cwd=folder)
    assert result.returncode == 0, result.stderr
    return result
