"""The calls that a script written for the sources makes on a discriminator."""

import math

import numpy as np
import pytest

import irl_lib
from irl_lib.algos import AdversarialTrainer, BayesianGAIL
from irl_lib.discriminators import (
    AIRLDiscriminator,
    ForwardModel,
    MLPDiscriminator,
    OptionatedMLPDiscriminator,
    TransitionClassifier,
    build_classifier,
    process_samples_with_reward_extractor,
)
from irl_lib.errors import UsageError
from irl_lib.nn import tensorflow
from tests.toys import SMALL, Point, point_experts, sized, small_trpo

tf = tensorflow()
LABELS = np.repeat([[0.0], [1.0]], 20, axis=0)
ROWS = (np.random.default_rng(0).normal(size=(40, 2)) + 3 * LABELS).astype(np.float32)


def largest_weight(discriminator):
    return max(abs(value).max() for value in discriminator.params.values())


def test_the_positional_arguments_are_the_sources():
    discriminator = MLPDiscriminator(2, (5,), tf.nn.relu, 0.1, "mine", False, 0.2, 0.3, 0.4, "regular", True, 7)
    expected = dict(hidden_sizes=(5,), activation="relu", learning_rate=0.1, ent_reg_weight=0.2, use_rms_filter=True)
    expected.update(gradient_penalty_weight=0.3, l2_penalty_weight=0.4, num_epochs_per_step=7, inputs="state")
    assert expected.items() <= discriminator.get_settings().items()
    assert OptionatedMLPDiscriminator(2, (5,), (3,), tf.tanh).params["gate/0/kernel"].shape == (2, 3)
    with pytest.raises(UsageError, match="at most once"):
        MLPDiscriminator(2, (5,), hidden_sizes=(6,))


def test_with_a_size_alone_it_has_the_sources_defaults():
    discriminator = MLPDiscriminator(observation_size=2)
    assert (discriminator.hidden_sizes, discriminator.learning_rate) == ((400, 300), 1e-4)
    assert (discriminator.l2_penalty_weight, discriminator.reward, discriminator.batch_size) == (1e-3, "d", None)
    assert 0.049 < largest_weight(discriminator) <= 0.05
    assert MLPDiscriminator(2, preset="paper").hidden_sizes == (128, 128)


@pytest.mark.parametrize("cls", [MLPDiscriminator, OptionatedMLPDiscriminator])
def test_it_learns_with_no_environment_and_gives_a_column_of_probabilities(cls, capsys):
    discriminator = cls(2, (8,), learning_rate=0.05, num_epochs_per_step=60, scope="mine")
    discriminator.step(ROWS, LABELS, True)
    assert "mine: " in capsys.readouterr().out and largest_weight(discriminator) > 0.1
    discriminator.step(ROWS, LABELS, False)
    assert capsys.readouterr().out == ""
    rewards = discriminator.get_reward(ROWS)
    assert rewards.shape == (40, 1) and 0 < rewards[:20].mean() < 0.2 and 0.8 < rewards[20:].mean() < 1


def test_the_third_argument_of_step_logs_and_the_fourth_clips(capsys):
    discriminator = sized(MLPDiscriminator(inputs="state", hidden_sizes=(4,), gradient_penalty_weight=0))
    discriminator.step(ROWS, LABELS, True)
    assert largest_weight(discriminator) > 0.1 and "discriminator: " in capsys.readouterr().out
    from_source = MLPDiscriminator(2, (4,))
    from_source.step(ROWS, LABELS, False, True)
    assert largest_weight(from_source) <= 0.01


def test_obs_filter_gets_single_observations_or_the_batch():
    def shapes_seen(discriminator, **how):
        seen, paths = [], [{"observations": ROWS[:3]}]
        process_samples_with_reward_extractor(paths, discriminator, 50000, lambda x: seen.append(x.shape) or -x, **how)
        np.testing.assert_allclose(paths[0]["rewards"], np.ravel(discriminator.get_reward(-ROWS[:3])))
        return seen

    ours = sized(MLPDiscriminator(inputs="state"))
    assert shapes_seen(MLPDiscriminator(2, (4,))) == shapes_seen(ours, filter_rows=True) == [(2,)] * 3
    assert shapes_seen(ours) == [(2,)] * 3 and shapes_seen(ours, filter_rows=False) == [(3, 2)]


def test_a_trainer_takes_it_and_any_activation_can_be_given_again_to_load_it(tmp_path):
    discriminator = MLPDiscriminator(2, (4,), tf.nn.leaky_relu)
    with AdversarialTrainer(small_trpo(), discriminator, point_experts()) as trainer:
        trainer.step()
        trainer.save(tmp_path)
    params, expected = discriminator.params, discriminator.get_reward(ROWS)[:, 0]
    hidden = ROWS @ params["logit/0/kernel"] + params["logit/0/bias"]
    logits = np.maximum(hidden, 0.2 * hidden) @ params["logit/out/kernel"] + params["logit/out/bias"]
    np.testing.assert_allclose(discriminator.get_logits(ROWS), logits[:, 0], atol=1e-6)

    class Leaky(MLPDiscriminator):
        activation = tf.nn.leaky_relu

    with pytest.raises(UsageError, match="cannot hold the function activation"):
        irl_lib.load_reward(tmp_path)
    np.testing.assert_allclose(irl_lib.load_reward(tmp_path, Leaky)(ROWS), expected)
    with irl_lib.load(tmp_path, Point, activation=tf.nn.leaky_relu) as loaded:
        np.testing.assert_allclose(loaded.discriminator.get_reward(ROWS), expected)
    with pytest.raises(UsageError, match="observation_size is 3"):
        AdversarialTrainer(small_trpo(), MLPDiscriminator(3, (4,)), point_experts())


@pytest.mark.parametrize(
    "cls, sizes",
    [
        (MLPDiscriminator, (128, 128)),
        (OptionatedMLPDiscriminator, (64, 64)),
        (TransitionClassifier, (100, 100)),
        (AIRLDiscriminator, (64, 64)),
        (ForwardModel, (64, 64)),
    ],
)
def test_every_discriminator_takes_the_paper_preset_and_settings_override_it(cls, sizes):
    assert sized(cls(preset="paper")).hidden_sizes == sizes
    assert cls(preset="paper", hidden_sizes=3).hidden_sizes == (3,)
    with pytest.raises(UsageError, match="Unknown preset 'papr'"):
        cls(preset="papr")


def test_bayesian_gail_has_the_sources_filter_reward_floor_and_output_scale():
    with BayesianGAIL(Point, point_experts(), preset="paper", **SMALL) as model:
        assert model.discriminator.get_settings() == TransitionClassifier(preset="paper").get_settings()
    classifier = build_classifier(Point, preset="paper", hidden_sizes=(3,), num_particles=2)
    np.testing.assert_allclose(np.linalg.norm(classifier.params["logit/out/kernel"], axis=1), math.sqrt(2), rtol=1e-6)
    classifier.step(ROWS * [1, 0.001], LABELS, actions=0 * ROWS)
    np.testing.assert_allclose(classifier.filter.std, [ROWS[:, 0].std(), 0.1, 0.1, 0.1], rtol=1e-5)
    for logit, reward in ((100, -math.log(1e-8)), (0, math.log(2))):
        classifier.params.update({"logit/out/kernel": np.zeros((2, 3, 1)), "logit/out/bias": np.full((2, 1, 1), logit)})
        np.testing.assert_allclose(classifier.get_reward(ROWS[0], ROWS[0]), [reward], rtol=1e-6)


def latent(x):
    return tf.tanh(x @ tf.get_variable("kernel", (int(x.shape[1]), 6))), None


@pytest.mark.parametrize(
    "env, actions", [(Point, 0 * ROWS), ("MountainCar-v0", np.arange(40) % 3)], ids=["box", "discrete"]
)
def test_build_classifier_gives_each_particle_its_own_copy_of_a_network(env, actions):
    classifier = build_classifier(env, latent, 3, 0.01, False, True, gradient_penalty_weight=0.01, learning_rate=0.1)
    assert (classifier.classifier_entcoeff, classifier.use_reward_logsumexp) == (0.01, True)
    assert classifier.normalize_observations
    kernels = classifier.params["kernel"]
    assert kernels.shape == (3, 4 if env is Point else 2, 6) and not np.allclose(kernels[0], kernels[1])
    for _ in range(4):
        classifier.step(ROWS, LABELS, actions=actions)
    logits = classifier.get_logits(ROWS, actions)
    assert (((logits > 0) == LABELS[:, 0]).mean(axis=1) > 0.9).all()
    slopes, weights = classifier.get_grads_and_vars()
    assert len(slopes) == len(weights) == 3 and slopes[2]["kernel"].any()


def test_build_classifier_still_takes_the_number_of_particles_second():
    classifier = build_classifier(Point, 2)
    assert (classifier.num_particles, classifier.normalize_observations) == (2, False)
