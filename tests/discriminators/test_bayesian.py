import numpy as np
import pytest
from scipy.special import expit, logsumexp

from irl_lib import UsageError
from irl_lib.discriminators.bayesian import build_classifier
from irl_lib.nn.params import flatten
from tests.optim.test_svgd import stein_by_loops
from tests.toys import Point, jacobian, scramble

LABELS = np.array([1, 0, 0, 1, 0, 1, 0, 1, 0])
EPISODES = np.array([0, 0, 7, 0, 7, 3, 0, 3, 7])


def make(env=Point, **settings):
    plain = dict(hidden_sizes=(3,), gradient_penalty_weight=0, use_expert_filter=False, compile=False)
    return scramble(build_classifier(env, 3, **{**plain, **settings}))


def rows_for(classifier):
    rng, spaces = np.random.default_rng(0), classifier.spaces
    actions = rng.uniform(-1, 1, (9, 2)) if spaces.action.kind == "Box" else rng.integers(2, size=9)
    return rng.normal(size=(9, spaces.observation.size)), actions


def particle(classifier, index):
    return flatten({name: values[index] for name, values in classifier.params.items()}).astype(float)


def logits_by_hand(theta, states, actions):
    """In the order of the sorted names: bias and kernel of the hidden layer, then of the output."""
    inputs, outputs = (np.hstack([states, actions]), 1) if actions.ndim == 2 else (states, 2)
    bias, kernel, out_bias, out = np.split(theta, np.cumsum([3, 3 * inputs.shape[1], outputs]))
    values = np.tanh(inputs @ kernel.reshape(-1, 3) + bias) @ out.reshape(3, -1) + out_bias
    return values[:, 0] if outputs == 1 else values[np.arange(len(actions)), actions]


def objective_by_hand(theta, states, actions, combine, entcoeff):
    d = expit(logits_by_hand(theta, states, actions))
    total = -entcoeff * np.mean(d * np.log(d) + (1 - d) * np.log(1 - d))
    for label, logs in ((0, np.log(1 - d)), (1, np.log(d))):
        side = label == LABELS
        total += combine([logs[side & (episode == EPISODES)].sum() for episode in set(EPISODES[side])])
    return total


def slopes_by_hand(classifier, states, actions):
    combine = logsumexp if classifier.use_classifier_logsumexp else sum

    def objective(theta):
        return objective_by_hand(theta, states, actions, combine, classifier.classifier_entcoeff)

    return np.array([jacobian(objective, particle(classifier, index)) for index in range(3)])


@pytest.mark.parametrize(("env", "by_logsumexp"), [(Point, True), ("CartPole-v1", False)])
def test_each_particles_gradient_is_that_of_its_episodes_sums(env, by_logsumexp):
    classifier = make(env, use_classifier_logsumexp=by_logsumexp, classifier_entcoeff=2.0)
    states, actions = rows_for(classifier)
    slopes, weights = classifier.get_grads_and_vars(states, LABELS, actions=actions, episodes=EPISODES)
    np.testing.assert_allclose([flatten(s) for s in slopes], slopes_by_hand(classifier, states, actions), atol=1e-4)
    np.testing.assert_array_equal(flatten(weights[2]), particle(classifier, 2))


@pytest.mark.parametrize("use_svgd", [True, False])
def test_adam_ascends_the_stein_direction_or_each_particles_own_gradient(use_svgd):
    classifier = make(use_svgd=use_svgd, batch_size=None, learning_rate=0.01)
    states, actions = rows_for(classifier)
    before = np.array([particle(classifier, index) for index in range(3)])
    slopes = slopes_by_hand(classifier, states, actions)
    assert (np.sign(slopes) != np.sign(stein_by_loops(before, slopes))).any()
    stats = classifier.step(states, LABELS, actions=actions, episodes=EPISODES)
    moved = np.array([particle(classifier, index) for index in range(3)]) - before
    # Adam's first step is the learning rate times the sign.
    np.testing.assert_allclose(moved, 0.01 * np.sign(stein_by_loops(before, slopes) if use_svgd else slopes), atol=1e-5)
    values = [objective_by_hand(theta, states, actions, sum, 1e-3) for theta in before]
    assert stats["Loss"] == pytest.approx(-np.mean(values), rel=1e-5)
    uncertainty = classifier.get_uncertainty(states, actions)[LABELS == 0].mean()
    assert stats["RewardUncertainty"] == pytest.approx(uncertainty, rel=1e-4)
    if use_svgd:
        of_last_step = [flatten(slope) for slope in classifier.get_grads_and_vars()[0]]
        np.testing.assert_allclose(of_last_step, slopes_by_hand(classifier, states, actions), atol=1e-4)


@pytest.mark.parametrize(("by_logsumexp", "learner_rows"), [(False, 5), (True, 2.5)])
def test_the_gradient_penalty_counts_as_many_rows_as_the_likelihood(by_logsumexp, learner_rows):
    classifier = make(
        hidden_sizes=(), gradient_penalty_weight=2, batch_size=None, use_classifier_logsumexp=by_logsumexp
    )
    states, actions = rows_for(classifier)
    squared_slope = (classifier.params["logit/out/kernel"] ** 2).sum() / 3
    stats = classifier.step(states, LABELS, actions=actions, episodes=EPISODES)
    assert stats["GradientPenalty"] == pytest.approx(2 * learner_rows * squared_slope, rel=1e-5)
    likelihood = stats["LogLikelihood"] + 1e-3 * stats["Entropy"]
    assert stats["Loss"] == pytest.approx(stats["GradientPenalty"] - likelihood, rel=1e-5)


@pytest.mark.parametrize("env", [Point, "CartPole-v1"])
def test_the_reward_is_the_particles_mean_or_log_mean_exp_and_their_spread_is_its_uncertainty(env):
    classifier = make(env)
    states, actions = rows_for(classifier)
    d = expit([logits_by_hand(particle(classifier, index), states, actions) for index in range(3)])
    np.testing.assert_allclose(classifier.get_reward(states, actions), -np.log(1 - d).mean(axis=0), rtol=1e-4)
    np.testing.assert_allclose(classifier.get_reward(states[4], actions[4]), -np.log(1 - d[:, 4]).mean(), rtol=1e-4)
    np.testing.assert_allclose(classifier.get_uncertainty(states, actions), np.log(1 - d).std(axis=0), rtol=1e-3)
    optimistic = make(env, use_reward_logsumexp=True).get_reward(states, actions)
    np.testing.assert_allclose(optimistic, np.log((1 / (1 - d)).mean(axis=0)), rtol=1e-4)
    np.testing.assert_allclose(make(env, reward="log_d").get_reward(states, actions), np.log(d).mean(axis=0), rtol=1e-4)


def test_normalize_observations_standardises_and_clips_but_a_discrete_action_still_picks_its_logit():
    classifier = make("CartPole-v1", normalize_observations=True, gradient_penalty_weight=1)
    states, actions = rows_for(classifier)
    classifier.step(3 * states + 5, LABELS, actions=actions)
    seen = np.clip((10 * states - states.mean(axis=0)) / states.std(axis=0), -5, 5)
    expected = logits_by_hand(particle(classifier, 1), seen, actions)
    np.testing.assert_allclose(classifier.get_logits(30 * states + 5, actions)[1], expected, atol=1e-4)


def test_what_cannot_work_is_refused():
    with pytest.raises(UsageError, match="batch_size=None"):
        make(use_classifier_logsumexp=True, batch_size=10)
    with pytest.raises(UsageError, match="has not taken a step"):
        make().get_grads_and_vars()
    with pytest.raises(UsageError, match="episodes needs one value"):
        make().step(np.zeros((9, 2)), LABELS, actions=np.zeros((9, 2)), episodes=[0, 1])


def test_xla_takes_the_same_step_over_episodes():
    classifiers = [make(use_classifier_logsumexp=True, compile=True, xla=xla) for xla in (False, True)]
    states, actions = rows_for(classifiers[0])
    losses = [each.step(states, LABELS, actions=actions, episodes=EPISODES)["Loss"] for each in classifiers]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    np.testing.assert_allclose(*(flatten(each.params) for each in classifiers), atol=1e-5)


def test_on_states_alone_a_discrete_task_has_one_logit_and_needs_no_actions():
    classifier = make("CartPole-v1", inputs="state_next", hidden_sizes=())
    states, _ = rows_for(classifier)
    kernels, biases = (classifier.params[f"logit/out/{name}"] for name in ("kernel", "bias"))
    expected = (np.hstack([states, 2 * states]) @ kernels + biases)[..., 0]
    np.testing.assert_allclose(classifier.get_logits(states, None, 2 * states), expected, atol=1e-5)
