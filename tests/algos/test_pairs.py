import numpy as np
import pytest

from docs.generate import make, method_rows
from irl_lib import UsageError
from irl_lib.algos import ALGOS, GAIL, PPO, TRPO, BayesianGAIL, OffPolicyAlgorithm, OptionGAN
from irl_lib.discriminators import MLPDiscriminator, OptionatedMLPDiscriminator
from irl_lib.policies import GatedGaussianMLPPolicy, GaussianMLPPolicy, LinearVF
from tests.toys import SMALL, Point, point_experts

EXPERTS = point_experts(3)
# What mathematics rules out: there is no log π of the expert's actions, or no action without a hidden option.
REFUSED = {("`airl`", "ddpg"), ("`airl`", "td3"), ("`airl`", "ppoc"), ("`gail` with `warm_start`", "ppoc")}


def tiny(method, algo, own, env=Point, experts=EXPERTS, **more):
    settings = dict(own, **more, algo=algo, workers=0, n_envs=2, compile=False, policy=dict(hidden_sizes=4))
    settings["discriminator"] = dict(hidden_sizes=4)
    if issubclass(ALGOS[algo], OffPolicyAlgorithm):
        settings.update(epoch_length=20, steps_per_round=10, min_pool_size=8, eval_samples=0, xla=False)
        settings.update({"algo.batch_size": 8, "discriminator_samples": 20, "qf_hidden_sizes": 4})
    else:
        settings.update(timesteps_per_batch=40, **({"value_function": LinearVF} if algo in ("trpo", "ppo") else {}))
    if method.name == "curiosity":
        settings.update(random_steps=20)
    else:
        settings["discriminator"].update(gradient_penalty_weight=0)
    if method.name == "auto":
        settings.update(stages=[], warm_up_iterations=0)  # test_imitate.py pretrains for the other learners
    if own:
        settings.update(patience=1, clone_learning_rate=0.1, warm_up_iterations=1, compile=True)
    return make(method, env, experts, **settings)


@pytest.mark.parametrize("algo", sorted(ALGOS))
@pytest.mark.parametrize("row", method_rows())
def test_every_method_trains_every_learners_policy_unless_mathematics_rules_it_out(row, algo):
    method, own = method_rows()[row]
    if (row, algo) in REFUSED:
        with pytest.raises(UsageError, match="needs a policy that"):
            tiny(method, algo, own)
        return
    with tiny(method, algo, own) as model:
        if row in ("`gail`", "`optiongan`"):
            assert isinstance(model.algo, ALGOS[algo])  # test_every_learner.py trains these pairs
            return
        model.step()
        before = model.algo.get_param_values()
        model.step()
        after = model.algo.get_param_values()
        assert np.isfinite(after).all() and (after != before).any()
        assert (
            model.history[-1]["RawAverageReturn"] != model.history[-1]["TrueAverageReturn"]
            or not model.history[-1]["Episodes"]
        )


def test_a_sum_over_whole_episodes_is_refused_for_a_pool():
    with pytest.raises(UsageError, match="whole episodes"):
        BayesianGAIL(Point, EXPERTS, algo="ddpg", use_classifier_logsumexp=True)


def test_a_named_method_takes_parts_that_are_already_made():
    policy, value, reward = GaussianMLPPolicy(hidden_sizes=3), LinearVF(), MLPDiscriminator(hidden_sizes=5)
    model = GAIL(Point, EXPERTS, policy=policy, value_function=value, discriminator=reward, max_kl=0.3)
    assert (model.algo.policy, model.algo.value_function, model.discriminator) == (policy, value, reward)
    assert model.algo.max_kl == 0.3
    algo = PPO(Point, **SMALL)
    assert GAIL(algo, EXPERTS).algo is algo and GAIL(Point, EXPERTS, algo=algo).algo is algo


def test_the_other_side_of_a_ready_made_gate_gets_as_many_options():
    assert OptionGAN(Point, EXPERTS, discriminator=OptionatedMLPDiscriminator(num_options=3)).policy.num_options == 3
    assert OptionGAN(Point, EXPERTS, policy=GatedGaussianMLPPolicy(num_options=4)).discriminator.num_options == 4


def test_a_setting_or_an_environment_that_a_ready_made_part_would_ignore_is_refused():
    with pytest.raises(UsageError, match="already made, so give init_std to GaussianMLPPolicy"):
        GAIL(Point, EXPERTS, policy=GaussianMLPPolicy(), init_std=2)
    with pytest.raises(UsageError, match="give the policy to it"):
        GAIL(Point, EXPERTS, algo=TRPO(Point), policy=GaussianMLPPolicy)
    with pytest.raises(UsageError, match="another environment"):
        GAIL(Point, EXPERTS, env_kwargs={"drift": 0.1}, algo=TRPO(Point))
