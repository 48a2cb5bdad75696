import numpy as np
import pytest
from scipy.stats import multivariate_normal

from irl_lib import UsageError, load, load_reward
from irl_lib.algos import Density, FixedReward
from irl_lib.discriminators import DensityReward
from tests.toys import SMALL, Point, point_experts, run_script, same_future

TINY = dict(SMALL, policy=dict(hidden_sizes=(8,)), value_function="LinearVF", judge=False)
EXPERTS = point_experts(10)


@pytest.mark.parametrize("inputs", ["state", "state_next", "state_action"])
def test_the_reward_is_the_logarithm_of_a_mixture_of_gaussians_less_a_constant(inputs):
    def joined(states, actions, following):
        return np.hstack([states, *{"state_next": [following - states], "state_action": [actions]}.get(inputs, [])])

    reward = Density(Point, EXPERTS, inputs=inputs, bandwidth=0.7, **TINY).reward
    names = ("observations", "actions", "next_observations")
    states, actions, following = (np.concatenate([path[name] for path in EXPERTS]) for name in names)
    points, asked = (
        joined(states, actions.clip(-1, 1), following),
        np.random.default_rng(0).uniform(-0.3, 0.3, (3, 5, 2)),
    )
    kernel = multivariate_normal(cov=np.diag((0.7 * points.std(axis=0, dtype=float)) ** 2))
    expected = [np.log(kernel.pdf(points - row).mean() / kernel.pdf(0 * row)) for row in joined(*asked)]
    np.testing.assert_allclose(reward(*asked), expected, rtol=1e-4)


def test_an_ending_costs_more_than_going_on_unless_the_expert_ends_like_that():
    lasting = Density(Point, EXPERTS, **TINY).reward
    states = np.array([[0, 0], [0.5, 0.5], [30, 30]])
    assert np.isfinite(lasting(states)).all() and (lasting.ending(states) < 99 * lasting(states)).all()
    finishers = [{**path, "terminated": True, "truncated": False} for path in EXPERTS]
    finishing = Density(Point, finishers, max_pathlength=100, **TINY).reward
    better = finishing.ending(states) > 99 * finishing(states)
    assert better.tolist() == [True, False, False]


def test_it_learns_from_states_alone_goes_on_exactly_and_hands_on_its_reward(tmp_path):
    states = [{"observations": path["observations"]} for path in EXPERTS]
    with pytest.raises(UsageError, match="actions"):
        Density(Point, states, inputs="state_action", **TINY)
    with Density(Point, states, max_pathlength=20, **TINY) as model:
        before = model.evaluate()["mean_return"]
        model.learn(3000, progress=False).save(tmp_path / "run")
        assert model.evaluate()["mean_return"] > before / 3
        with load(tmp_path / "run", Point) as loaded:
            same_future(model, loaded)
    assert load_reward(tmp_path / "run")([0.1, 0.2]) == model.reward([0.1, 0.2])
    assert isinstance(FixedReward(Point, tmp_path / "run", workers=0).reward.discriminator, DensityReward)
    run_script(
        "import sys, irl_lib; irl_lib.load_reward('run')([0, 0]); assert 'tensorflow' not in sys.modules", tmp_path
    )
