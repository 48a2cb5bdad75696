import shutil

import numpy as np
import pytest

from irl_lib import UsageError, load, load_policy
from irl_lib.algos import BC, DDPG, GAIL, PPO, OptionGAN
from irl_lib.cli.main import main
from irl_lib.policies import GaussianMLPPolicy
from tests.toys import ROOT, SMALL, Point, point_experts, scramble, sized

pytestmark = pytest.mark.usefixtures("no_pictures", "no_xla")

EXPERTS = point_experts()
STATES = np.random.default_rng(0).normal(size=(20, 2))
RUN = ROOT / "tests/runs/checkpoints-1/optiongan-trpo"


def trained():
    policy = scramble(sized(GaussianMLPPolicy(hidden_sizes=(5, 3))))
    policy.ob_rms.update(3 + 2 * STATES)
    return policy


@pytest.mark.parametrize(
    "make",
    [
        lambda init: PPO(Point, init=init, env_kwargs={"drift": 0.1}),
        lambda init: GAIL(Point, EXPERTS, init=init),
        lambda init: OptionGAN(Point, EXPERTS, init=init, num_options=3),
        lambda init: OptionGAN(Point, EXPERTS, init=OptionGAN(Point, EXPERTS, init=init, num_options=3), seed=1),
        lambda init: BC(Point, EXPERTS, init=init),
    ],
)
def test_a_model_starts_with_the_actions_of_the_policy_that_it_is_given(make):
    earlier = trained()
    model = make(earlier)
    assert model.algo.policy is not earlier and getattr(model.algo.policy, "num_options", 3) == 3
    assert model.algo.policy.gated == isinstance(model, OptionGAN)
    for name in ("action_dist_mu", "action_dist_logstd"):
        np.testing.assert_allclose(model.policy.dist_info(STATES)[name], earlier.dist_info(STATES)[name], atol=1e-5)


def test_cloning_keeps_the_filter_that_the_weights_came_with():
    earlier = trained()
    with BC(Point, EXPERTS, init=earlier) as model:
        model.step()
        np.testing.assert_array_equal(model.algo.policy.ob_rms.mean, earlier.ob_rms.mean)


def test_a_start_that_does_not_fit_is_refused():
    for make, message in [
        (lambda: PPO("Pendulum-v1", init=trained()), "observation space"),
        (lambda: DDPG(Point, init=trained()), "cannot train"),
        (lambda: PPO(Point, GaussianMLPPolicy(), init=trained()), "leave out policy"),
        (lambda: GAIL(Point, EXPERTS, init=trained(), policy=dict(hidden_sizes=3), **SMALL), "init"),
        (lambda: PPO(Point, init=3), "init takes"),
    ]:
        with pytest.raises(UsageError, match=message):
            make()


def test_a_run_goes_on_from_another_on_the_command_line_and_resumes_without_it(tmp_path):
    old, new = shutil.copytree(RUN, tmp_path / "old"), str(tmp_path / "new")
    env, earlier = load(old).algo.samplers.source.id, load_policy(old)
    small = ["--workers", "0", "--set", "timesteps_per_batch=100", "n_envs=1", "max_kl=1e-9", "value_function=LinearVF"]
    assert main(["train", env, "--init", str(old), "--steps", "100", "--out", new, *small]) == 0
    np.testing.assert_allclose(load_policy(new).get_param_values(), earlier.get_param_values(), atol=1e-3)
    shutil.rmtree(old)
    assert main(["resume", new, "--steps", "200"]) == 0
