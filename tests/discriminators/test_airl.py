import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm

from irl_lib import UsageError
from irl_lib.discriminators.airl import AIRLDiscriminator
from irl_lib.discriminators.policy_term import clipped_log_probs
from irl_lib.envs.source import EnvSource
from tests.toys import POINT, scramble, sized

STATES, ACTIONS, NEXT = np.random.default_rng(0).uniform(-1, 1, (3, 6, 2))
LOG_PROBS, LABELS = np.linspace(-2, 1, 6), np.array([0, 1, 1, 0, 0, 0])
ROWS = dict(actions=ACTIONS, next_observations=NEXT, log_probs=LOG_PROBS)


def make(**settings):
    plain = dict(hidden_sizes=(), gradient_penalty_weight=0, use_expert_filter=False, batch_size=None, compile=False)
    discriminator = scramble(sized(AIRLDiscriminator(**{**plain, **settings})))
    discriminator.set_discount(0.7)
    return discriminator


def linear(discriminator, name, inputs):
    return inputs @ discriminator.params[f"{name}/out/kernel"][:, 0] + discriminator.params[f"{name}/out/bias"]


def shaped(discriminator, seen=STATES):
    before, after = (linear(discriminator, "potential", states) for states in (STATES, NEXT))
    return linear(discriminator, "reward", seen) + discriminator.gamma * after - before


@pytest.mark.parametrize(("inputs", "seen"), [("state", STATES), ("state_action", np.hstack([STATES, ACTIONS]))])
def test_the_learner_is_paid_the_shaped_logit_and_the_result_is_r(inputs, seen):
    discriminator = make(inputs=inputs, reward="logit", entropy_weight=0.5)
    expected = shaped(discriminator, seen) - 0.5 * LOG_PROBS
    np.testing.assert_allclose(discriminator.get_reward(STATES, **ROWS), expected, atol=1e-5)
    r = discriminator.get_learned_reward(STATES, None if inputs == "state" else ACTIONS)
    np.testing.assert_allclose(r, linear(discriminator, "reward", seen), atol=1e-5)


def test_the_loss_is_the_cross_entropy_of_the_logit_with_the_policys_term_and_follows_gamma():
    discriminator = make(inputs="state", entropy_weight=0.1, earlier_rows=0)
    for gamma in (0.7, 0.2):
        discriminator.set_discount(gamma)
        d = expit(shaped(discriminator) - LOG_PROBS)
        expected = -np.log(d[LABELS == 1]).mean() - np.log(1 - d[LABELS == 0]).mean()
        assert discriminator.step(STATES, LABELS, **ROWS)["Loss"] == pytest.approx(expected, rel=1e-5)


def test_each_step_also_learns_from_the_learners_earlier_rows_and_keeps_most_of_the_first():
    discriminator = make(inputs="state", earlier_rows=900, learning_rate=1e-9)
    poor = dict(actions=np.zeros((2, 2)), next_observations=np.zeros((2, 2)), log_probs=[-1, 0])
    discriminator.step([[5, 5], [0, 0]], [0, 1], **poor)
    d_poor = expit(discriminator.get_logits([5, 5], [0, 0], [0, 0])[0] + 1)
    d = expit(shaped(discriminator) - LOG_PROBS)
    expected = -np.log(d[LABELS == 1]).mean() - (np.log(1 - d[LABELS == 0]).mean() + np.log(1 - d_poor)) / 2
    assert discriminator.step(STATES, LABELS, **ROWS)["Loss"] == pytest.approx(expected, rel=1e-4)
    discriminator.step(STATES, LABELS, **ROWS)
    assert (discriminator._earlier["features"][:, 0] == 5).mean() == pytest.approx(
        (1 - 2**-1.5) * (1 - 3**-1.5), abs=0.05
    )


def test_both_states_pass_through_one_filter_so_that_the_shaping_cancels_along_a_path():
    discriminator = make(inputs="state", use_expert_filter=True)
    discriminator.step(STATES, LABELS, **{**ROWS, "next_observations": 3 * NEXT + 1})
    discriminator.set_discount(1.0)
    loop = np.roll(STATES, -1, axis=0)
    total = discriminator.get_logits(STATES, ACTIONS, loop).sum()
    assert total == pytest.approx(discriminator.get_learned_reward(STATES).sum(), abs=1e-3)


def test_an_action_at_a_bound_has_the_probability_of_the_clipped_tail():
    dist = {"action_dist_mu": np.tile([0.5, -2.0], (3, 1)), "action_dist_logstd": np.log(np.tile([0.5, 2.0], (3, 1)))}
    first, second = norm(0.5, 0.5), norm(-2, 2)
    expected = [first.logpdf(0.2) + second.logpdf(0.9), *[first.logsf(1) + second.logcdf(-1)] * 2]
    np.testing.assert_allclose(clipped_log_probs(POINT.action, dist, [[0.2, 0.9], [1, -1], [4, -3]]), expected)
    spread = np.subtract(expected, [0, *[first.entropy() + second.entropy()] * 2])
    np.testing.assert_allclose(clipped_log_probs(POINT.action, dist, [[0.2, 0.9], [1, -1], [4, -3]], True), spread)
    discrete = EnvSource("CartPole-v1").spaces.action
    found = clipped_log_probs(discrete, {"action_dist_logits": np.log([[1.0, 3.0]] * 2)}, np.array([1, 0]))
    np.testing.assert_allclose(np.exp(found), [0.75, 0.25])


def test_what_cannot_work_is_refused():
    with pytest.raises(UsageError, match="objective='regular'"):
        make(objective="wgan")
    with pytest.raises(UsageError, match="needs log_probs"):
        make().get_reward(STATES, ACTIONS, NEXT)
    with pytest.raises(UsageError, match="pass actions"):
        make(inputs="state_action").get_learned_reward(STATES)


def test_by_default_only_discrete_actions_are_paid_for_entropy():
    box, discrete = make(), sized(AIRLDiscriminator(), EnvSource("CartPole-v1").spaces)
    np.testing.assert_allclose(box.get_reward(STATES, **ROWS), shaped(box), atol=1e-5)
    rows = np.hstack([STATES, NEXT]), LABELS, np.hstack([NEXT, STATES])
    np.testing.assert_allclose(discrete.get_reward(*rows, LOG_PROBS), discrete.get_logits(*rows) - LOG_PROBS, atol=1e-5)


def test_the_default_gradient_penalty_is_a_tenth():
    weights = None, 0.1, 0
    default, tenth, none = (make(gradient_penalty_weight=w).step(STATES, LABELS, **ROWS)["Loss"] for w in weights)
    assert default == pytest.approx(tenth) and default > none + 1e-4
