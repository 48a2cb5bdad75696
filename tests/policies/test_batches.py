import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from irl_lib import UsageError
from irl_lib.envs.spaces import Space, Spaces
from irl_lib.policies import GaussianMLPPolicy, LSTMPolicy
from tests.toys import POINT, scramble, sized

VECTOR = spaces.Box(-9, 9, (3,))


@pytest.mark.parametrize("space", [VECTOR, spaces.Discrete(4), spaces.Dict(a=VECTOR, b=spaces.Discrete(2))])
def test_act_takes_a_batch(space):
    policy = scramble(sized(GaussianMLPPolicy(), Spaces(Space.of(space), POINT.action, 10)))
    batch = gymnasium.vector.utils.batch_space(space, 3)
    observations = batch.sample()
    singles = [policy.act(one, deterministic=True)[0] for one in gymnasium.vector.utils.iterate(batch, observations)]
    actions, info = policy.act(observations, deterministic=True)
    np.testing.assert_allclose(actions, singles, atol=1e-5)
    assert info["action_dist_mu"].shape == (3, 2)


def test_each_row_of_a_batch_has_a_memory_of_its_own():
    policy, steps = scramble(sized(LSTMPolicy(n_lstm=3))), np.random.default_rng(0).normal(size=(3, 4, 2))
    together = [policy.act(batch, deterministic=True)[0] for batch in steps]
    with pytest.raises(UsageError, match="reset"):
        policy.act(steps[0, :2])
    policy.reset()
    alone = [policy.act(batch[2], deterministic=True)[0] for batch in steps]
    np.testing.assert_allclose(np.array(together)[:, 2], alone, atol=1e-5)
