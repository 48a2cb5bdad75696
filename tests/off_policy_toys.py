"""Small off-policy learners for the tests."""

import numpy as np
from gymnasium import spaces

from irl_lib.algos.rl.ddpg import DDPG
from irl_lib.policies.deterministic import DeterministicMLPPolicy
from tests.toys import Point

TINY = dict(
    epoch_length=40,
    steps_per_round=10,
    min_pool_size=20,
    replay_pool_size=1000,
    batch_size=8,
    qf_hidden_sizes=(5,),
    eval_samples=0,
    xla=False,
)


class Lopsided(Point):
    """`Point` with actions in [0, 4] x [-1, 0]."""

    action_space = spaces.Box(np.float32([0, -1]), np.float32([4, 0]))


class Steps(Point):
    """`Point`, whose first coordinate moves by -0.2, 0 or 0.2. The second stays where it starts."""

    action_space = spaces.Discrete(3, start=-1)

    def step(self, action):
        assert self.action_space.contains(action)
        self.x, self.t = self.x + np.float32([0.2 * action, 0]), self.t + 1
        return self.x, -float(self.x[0] ** 2), False, self.t == self.limit, {}


def recording(learner):
    class Recording(learner):
        """Keeps what each update would get, and takes none. That needs no graph."""

        def __init__(self, *args, **settings):
            super().__init__(*args, **settings)
            self.calls = []
            self._adam.run = self._keep

        def _keep(self, params, batches, plan, constants):
            self.calls.append({**batches, **plan, **constants})
            return params, 1 + np.abs(batches["rewards"]), {"qf": {}}

        def given(self, name):
            return np.concatenate([np.atleast_1d(call[name]) for call in self.calls])

    return Recording


Recording = recording(DDPG)


def small_ddpg(env=Point, cls=DDPG, policy=None, **settings):
    return cls(env, policy or DeterministicMLPPolicy(hidden_sizes=(4,), use_ob_rms=False), **{**TINY, **settings})


def stored(pool):
    return pool.rows(np.arange(len(pool)))
