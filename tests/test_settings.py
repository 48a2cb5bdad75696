import numpy as np
import pytest

from irl_lib import UsageError
from irl_lib.algos import ALGOS, GAIL, METHODS, TRPO, OptionGAN
from irl_lib.algos.core.assembly import Assembly
from irl_lib.algos.core.presets import preset_settings
from irl_lib.discriminators import OptionatedMLPDiscriminator
from irl_lib.envs.source import EnvSource
from irl_lib.policies import GatedGaussianMLPPolicy
from tests.toys import POINT, Point, point_experts


@pytest.mark.parametrize(
    "setting",
    [
        {"num_options": 0},
        {"num_options": 1.5},
        {"num_options": True},
        {"learning_rate": -1},
        {"learning_rate": float("nan")},
        {"learning_rate": "fast"},
        {"tau": 2},
        {"objective": "hinge"},
        {"hidden_sizes": [64, 0]},
        {"use_shared_layer": "no"},
    ],
)
def test_a_value_out_of_range_is_refused_by_name(setting):
    with pytest.raises(UsageError, match=f"{next(iter(setting))} must be"):
        OptionatedMLPDiscriminator(**setting)


def test_values_become_plain_python():
    settings = OptionatedMLPDiscriminator(num_options=np.int64(3), hidden_sizes=8, batch_size=1e2).get_settings()
    assert [repr(settings[name]) for name in ("num_options", "hidden_sizes", "batch_size")] == ["3", "(8,)", "100"]


def test_a_subclass_adds_settings_and_changes_defaults():
    class Mine(TRPO):
        weight: float = 0.5
        max_kl = 0.3

    assert (Mine(Point).weight, Mine(Point, weight=2).weight, Mine(Point).max_kl) == (0.5, 2, 0.3)
    with pytest.raises(UsageError, match="max_kl must be"):
        Mine(Point, max_kl=-1)


def test_a_misspelt_setting_gets_the_nearest_right_one():
    with pytest.raises(UsageError, match="Did you mean 'max_kl'"):
        TRPO(Point, maxkl=0.1)
    with pytest.raises(UsageError, match="Did you mean 'lambda_s'"):
        OptionGAN(Point, point_experts(), lamda_s=1)
    with pytest.raises(UsageError, match="Unknown setting 'num_options'"):
        GAIL(Point, point_experts(), num_options=2)


def test_each_setting_reaches_its_part():
    model = OptionGAN(
        Point, point_experts(), num_options=3, max_kl=0.1, learning_rate=0.5, init_std=2, mixfrac=0.3, max_gate_kl=None,
        use_shared_layer=False, compile=False, policy={"hidden_sizes": 7}, **{"value_function.learning_rate": 0.25},
    )  # fmt: skip
    policy, value, discriminator = model.policy, model.algo.value_function, model.discriminator
    assert isinstance(policy, GatedGaussianMLPPolicy)
    assert (policy.num_options, policy.init_std, policy.hidden_sizes, policy.use_shared_layer) == (3, 2, (7,), False)
    assert (discriminator.num_options, discriminator.learning_rate, discriminator.use_shared_layer) == (3, 0.5, False)
    assert (value.mixfrac, value.learning_rate, value.compile, discriminator.compile) == (0.3, 0.25, False, False)
    assert (model.algo.max_kl, model.max_gate_kl) == (0.1, None)


def test_a_name_that_two_parts_have_must_say_which():
    with pytest.raises(UsageError, match=r"discriminator\.hidden_sizes or policy\.hidden_sizes"):
        GAIL(Point, point_experts(), hidden_sizes=8)


@pytest.mark.parametrize(("method", "width"), [(OptionGAN, 64), (GAIL, 128)])
def test_the_paper_preset_holds_the_sources_values(method, width):
    model = method(Point, point_experts(), preset="paper", lam=0.5)
    algo, discriminator = model.algo, model.discriminator
    assert (algo.timesteps_per_batch, algo.gamma, algo.max_kl, algo.cg_iters, algo.lam) == (25000, 0.995, 0.01, 50, 0.5)
    assert algo.policy.hidden_sizes == algo.value_function.hidden_sizes == discriminator.hidden_sizes == (width, width)
    assert (algo.policy.ob_rms, algo.policy.init_std, algo.value_function.mixfrac) == (None, 1, 0.1)
    assert (discriminator.inputs, discriminator.reward, discriminator.num_epochs_per_step) == ("state", "d", 3)
    assert 0.04 < max(abs(value).max() for value in discriminator.params.values()) <= 0.05


@pytest.mark.parametrize(
    ("env", "settings", "expected"),
    [
        (Point, dict(algo="ppo"), dict(optim_epochs=5, learning_rate=3e-4, schedule="constant", gamma=0.995)),
        (Point, dict(algo="ppoc"), dict(timesteps_per_batch=2048, optim_batchsize=32, termination_learning_rate=5e-7)),
        (Point, dict(algo="acktr"), dict(desired_kl=0.002, kfac_update=2, lam=0.97, gamma=0.99)),
        (Point, dict(algo="acktr", lr_schedule="linear"), dict(lr_schedule="linear", kfac_clip=0.01)),
        ("CartPole-v1", dict(algo="acktr"), dict(learning_rate=0.25, kfac_update=1, normalize_values=False)),
        (Point, dict(algo="ddpg", discount=0.5), dict(gamma=0.5, es="ou", soft_target_tau=0.001, twin_critics=False)),
        (Point, dict(algo="ddpg", soft_target=False), dict(soft_target=False, target_network_update_freq=500)),
        ("CartPole-v1", dict(algo="a3c"), dict(learning_rate=2.5e-4, normalize_values=False, gamma=0.99)),
    ],
)
def test_the_paper_preset_gives_each_learner_its_own_sources_values(env, settings, expected):
    algo = Assembly(env, settings, preset="paper").make_algo()
    assert {name: getattr(algo, name) for name in expected} == expected


def test_every_name_in_the_paper_preset_is_a_setting():
    for learner in ALGOS.values():
        for spaces in (POINT, EnvSource("CartPole-v1").spaces):
            values = preset_settings("paper", None, {"algo": learner, "policy": None}, spaces)
            assert values["algo"].keys() <= learner.declared_settings().keys()
    for name, method in METHODS.items():
        values = preset_settings("paper", name, {"algo": ALGOS["trpo"], "policy": None}, POINT).get("discriminator")
        family = OptionGAN if name == "gail" else method
        assert not values or values.keys() <= family.discriminator_class.declared_settings().keys()
