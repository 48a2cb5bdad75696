import importlib
import inspect
import pydoc

import pytest

from irl_lib import UsageError, algos, discriminators, policies
from irl_lib.algos import A3C, ACKTR, DDPG, GAIL, PPO, TRPO, OptionGAN
from irl_lib.cli.main import main
from irl_lib.settings import Configurable, above_zero, flag, number
from tests.toys import ROOT, Point, point_experts, python

EXPERTS = point_experts(2)
EXPORTED = [getattr(package, name) for package in (algos, discriminators, policies) for name in package.__all__]
CLASSES = [each for each in EXPORTED if isinstance(each, type) and issubclass(each, Configurable)]


@pytest.mark.parametrize("own", CLASSES, ids=lambda own: own.__name__)
def test_every_setting_has_a_sentence_and_shows_in_the_signature_and_in_help(own):
    parameters = inspect.signature(own).parameters
    assert not any(one.kind in (one.VAR_KEYWORD, one.VAR_POSITIONAL) for one in parameters.values())
    for name, setting in own.declared_settings().items():
        assert setting.doc.endswith(".") and f"{name}: {setting.annotation} = {setting.default!r}" in own.__doc__
        assert name in parameters or f"trainer.{name}" in own.described_settings()


def test_a_method_shows_the_settings_of_all_its_parts():
    parameters, text = inspect.signature(OptionGAN).parameters, pydoc.render_doc(OptionGAN)
    assert list(parameters)[:2] == ["env", "experts"] and parameters["max_kl"].default == 0.02
    assert {"lambda_s", "init_std", "mixfrac", "policy", "algo"} <= parameters.keys()
    for key in OptionGAN(Point, EXPERTS).get_config()["settings"]:
        assert f" {key}:" in text or f" {key.rpartition('.')[2]}:" in text


def test_every_exported_name_has_a_docstring_of_its_own():
    for package in ("", ".algos", ".discriminators", ".policies", ".optim", ".nn", ".samplers", ".demos", ".settings"):
        module = importlib.import_module(f"irl_lib{package}")
        texts = {name: getattr(module, name).__doc__ or "" for name in module.__all__}
        assert [name for name, text in texts.items() if not text or text.startswith("A subclass of")] == []


def test_the_command_line_lists_the_settings_of_the_chosen_method_and_learner(capsys):
    assert main(["imitate", "--method", "gail", "--algo", "ppo", "--help-settings"]) == 0
    text = capsys.readouterr().out
    assert "clip_param: float = 0.2" in text and "discriminator.learning_rate" in text and "cg_iters" not in text
    assert main(["train", "--help-settings"]) == 0 and "cg_iters" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(objective="wgan", ent_reg_weight=0.1), "ent_reg_weight needs objective='regular'"),
        (dict(max_gate_kl=0.5), "max_gate_kl needs a gate"),
        (dict(normalize_rewards=False, reward_scale_decay=0.5), "reward_scale_decay needs normalize_rewards=True"),
        (dict(use_rms_filter=True, normalize_obs=True), "normalize_obs needs use_rms_filter=False"),
        (dict(kl_decay_share=0, final_kl_scale=0.5), "final_kl_scale needs kl_decay_share above 0"),
        (dict(lbfgs_iters=3), "lbfgs_iters needs optimizer='lbfgs'"),
    ],
)
def test_a_setting_with_no_effect_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        GAIL(Point, EXPERTS, **settings)


def test_a_subclass_declares_a_setting_with_its_need_and_its_other_name():
    class Mine(TRPO):
        decay: float = number(0.0, doc="The penalty's weight.", also="weight_decay")
        biases: bool = flag(False, doc="Penalise biases too.", needs=above_zero("decay"))

    assert Mine(Point, weight_decay=1, biases=True).decay == 1 and "It needs decay above 0." in Mine.__doc__
    with pytest.raises(UsageError, match="biases needs decay above 0"):
        Mine(Point, biases=True)


def test_the_names_of_stable_baselines_reach_their_settings():
    ppo = GAIL(Point, EXPERTS, algo="ppo", ent_coef=0.1, gae_lambda=0.5, clip_range=0.3).algo
    assert (ppo.entcoeff, ppo.lam, ppo.clip_param) == (0.1, 0.5, 0.3)
    ddpg = DDPG(Point, buffer_size=5000, learning_starts=300)
    assert (ddpg.replay_pool_size, ddpg.min_pool_size) == (5000, 300)
    assert [each(Point, gae_lambda=0.5, ent_coef=0).lam for each in (TRPO, PPO, ACKTR, A3C)] == [0.5] * 4
    with pytest.raises(UsageError, match="another name"):
        GAIL(Point, EXPERTS, gae_lambda=0.5, lam=0.6)


def test_the_log_says_where_each_bare_name_went():
    messages = OptionGAN(Point, EXPERTS, learning_rate=0.1, num_options=3).logger.messages
    assert any(
        "learning_rate goes to discriminator; num_options goes to discriminator and policy" in m for m in messages
    )


@pytest.mark.parametrize(
    "setting",
    [
        {"n_envs": 1e6},
        {"timesteps_per_batch": 1e12},
        {"policy.hidden_sizes": (100_000, 100_000)},
        {"num_options": 1e6},
        {"algo": "ddpg", "replay_pool_size": 1e12},
    ],
)
def test_an_absurd_size_is_refused_with_the_limit(setting):
    with pytest.raises(UsageError, match=r"must be .*(at most|up to) 1"):
        OptionGAN(Point, EXPERTS, **setting)


def test_a_learner_takes_the_paper_preset_for_itself_and_its_default_networks():
    algo = TRPO(Point, preset="paper", gae_lambda=0.5)
    assert (algo.max_kl, algo.lam, algo.policy.init_std, algo.value_function.optimizer) == (0.01, 0.5, 1, "lbfgs")


def test_a_type_checker_sees_the_keywords(tmp_path):
    pytest.importorskip("mypy")
    right = (
        'TRPO("a", GaussianMLPPolicy(init_std=1.0), max_kl=0.1); DDPG("a", batch_size=3); MLPDiscriminator(xla=True)'
    )
    wrong = [
        'TRPO("a", max_kll=0.1)',
        'PPO("a", clip_param="wide")',
        "GaussianMLPPolicy(size=1)",
        "MLPDiscriminator(x=1)",
    ]
    imports = "from irl_lib.algos import *; from irl_lib.policies import *; from irl_lib.discriminators import *"
    (tmp_path / "script.py").write_text("\n".join([imports, right, *wrong]))
    result = python("-m", "mypy", tmp_path / "script.py", cwd=ROOT)
    lines = [line.split(":")[1] for line in result.stdout.splitlines() if ": error:" in line]
    assert lines == ["3", "4", "5", "6"], result.stdout
