import numpy as np
import pytest
from gymnasium import spaces
from scipy import special, stats

from irl_lib import UsageError
from irl_lib.discriminators import OptionatedMLPDiscriminator
from irl_lib.envs.spaces import Space
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.ops import NUMPY, TensorFlowOps
from irl_lib.nn.params import gradients
from irl_lib.policies import (
    CategoricalMLPPolicy,
    GatedCategoricalMLPPolicy,
    GatedGaussianMLPPolicy,
    GaussianMLPPolicy,
)
from irl_lib.policies.distributions import LOGITS, LOGSTD, MU, Categorical, DiagonalGaussian
from tests.toys import POINT, scramble, sized

RNG = np.random.default_rng(0)
X = RNG.normal(size=(6, 2)).astype(np.float32)
DISCRETE = POINT._replace(action=Space.of(spaces.Discrete(3)))


def layer(params, name, x):
    return x @ params[f"{name}/kernel"] + params[f"{name}/bias"]


def test_the_gaussians_formulas_match_scipy_and_a_numerical_integral():
    gaussian = DiagonalGaussian(POINT.action)
    p, q = ({MU: RNG.normal(size=(1, 2)), LOGSTD: RNG.uniform(-1, 0.5, (1, 2))} for _ in range(2))
    ours, other = (stats.norm(dist[MU], np.exp(dist[LOGSTD])) for dist in (p, q))
    grid = np.arange(-20, 20, 1e-3)[:, None]
    assert gaussian.log_prob(NUMPY, p, X[:1]) == pytest.approx(ours.logpdf(X[:1]).sum())
    assert gaussian.entropy(NUMPY, p) == pytest.approx(ours.entropy().sum())
    assert gaussian.kl(NUMPY, p, q) == pytest.approx(
        (ours.pdf(grid) * (ours.logpdf(grid) - other.logpdf(grid))).sum() / 1e3
    )
    samples = gaussian.sample(p, gaussian.noise(RNG, 20000))
    np.testing.assert_allclose([samples.mean(0), samples.std(0)], [p[MU][0], np.exp(p[LOGSTD][0])], atol=0.04)


def test_each_entry_of_a_multidiscrete_action_is_its_own_categorical():
    categorical = Categorical(Space.of(spaces.MultiDiscrete([2, 3])))
    p, q = [0.2, 0.8, 0.6, 0.1, 0.3], [0.5, 0.5, 0.2, 0.2, 0.6]
    dist, other = {LOGITS: np.log([p]) + 7}, {LOGITS: np.log([q])}
    assert categorical.log_prob(NUMPY, dist, np.array([[1, 2]])) == pytest.approx(np.log(0.8 * 0.3))
    assert categorical.entropy(NUMPY, dist) == pytest.approx(stats.entropy(p[:2]) + stats.entropy(p[2:]))
    assert categorical.kl(NUMPY, dist, other) == pytest.approx(
        stats.entropy(p[:2], q[:2]) + stats.entropy(p[2:], q[2:])
    )
    assert categorical.mode(dist).tolist() == [[1, 0]]
    samples = categorical.sample(dist, categorical.noise(RNG, 20000))
    np.testing.assert_allclose(np.concatenate([np.bincount(column) for column in samples.T]) / 20000, p, atol=0.015)


def test_the_gaussian_policy_is_a_tanh_network_on_filtered_input():
    policy = sized(GaussianMLPPolicy(hidden_sizes=5, init_std=0.3))
    np.testing.assert_allclose(np.linalg.norm(policy.params["policy/out/kernel"], axis=0), 0.01, rtol=1e-5)
    scramble(policy).params["policy/logstd"] = np.log(np.float32([0.3, 1e-9]))
    policy.ob_rms.update(X / 10)
    filtered = np.clip((X - X.mean(0) / 10) / X.std(0) * 10, -5, 5)
    dist = policy.dist_info(X)
    expected = layer(policy.params, "policy/out", np.tanh(layer(policy.params, "policy/0", filtered)))
    np.testing.assert_allclose(dist[MU], expected, atol=1e-5)
    np.testing.assert_allclose(np.exp(dist[LOGSTD]), [[0.3, 1e-6]] * 6, rtol=1e-5)


@pytest.mark.parametrize("cls", [GaussianMLPPolicy, GatedGaussianMLPPolicy])
@pytest.mark.parametrize("fixed", [True, False])
def test_the_deviation_starts_at_init_std_and_depends_on_the_state_only_if_asked(cls, fixed):
    policy = sized(
        cls(gaussian_fixed_var=fixed, init_std=2, **({"num_options": 1} if cls is GatedGaussianMLPPolicy else {}))
    )
    np.testing.assert_allclose(np.exp(policy.dist_info(X)[LOGSTD]), 2, rtol=0.05)
    assert (scramble(policy).dist_info(X)[LOGSTD].std(axis=0).max() < 1e-6) == fixed


@pytest.mark.parametrize(("scaled", "mu", "std"), [(True, [30, 0], [10, 0.5]), (False, [0, 0], [0.5, 0.5])])
def test_a_policy_starts_in_the_middle_of_a_bounded_action_space(scaled, mu, std):
    box = Space.of(spaces.Box(np.float32([10, -np.inf]), np.float32([50, np.inf])))
    dist = sized(GaussianMLPPolicy(init_std=0.5, scale_to_bounds=scaled), POINT._replace(action=box)).dist_info(0 * X)
    np.testing.assert_allclose([dist[MU][0], np.exp(dist[LOGSTD][0])], [mu, std], rtol=1e-5)


def test_act_gives_actions_of_the_space_and_leaves_the_filter_alone():
    policy = sized(GaussianMLPPolicy(init_std=100))
    assert {abs(value) for value in policy.act(X[0])[0]} == {1}
    action, info = policy.act(X[0].tolist(), deterministic=True)
    np.testing.assert_array_equal(action, info[MU])
    assert policy.ob_rms.count == 0
    shifted = POINT._replace(action=Space.of(spaces.Discrete(3, start=-1)))
    policy = sized(CategoricalMLPPolicy(), shifted)
    assert {policy.act(X[0])[0] for _ in range(60)} == {-1, 0, 1}


def test_weights_move_between_policies_as_one_vector():
    source, target = scramble(sized(GaussianMLPPolicy())), sized(GaussianMLPPolicy(), seed=1)
    target.set_param_values(source.get_param_values())
    np.testing.assert_array_equal(target.dist_info(X)[MU], source.dist_info(X)[MU])
    with pytest.raises(UsageError, match="parameter values"):
        target.set_param_values(np.zeros(3))


def test_a_policy_for_the_wrong_kind_of_action_is_refused():
    with pytest.raises(UsageError, match=r"Box actions.*Discrete\(3\)"):
        sized(GaussianMLPPolicy(), DISCRETE)


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(
    ("cls", "space", "key"), [(GatedGaussianMLPPolicy, POINT, MU), (GatedCategoricalMLPPolicy, DISCRETE, LOGITS)]
)
def test_a_gated_policy_mixes_its_options_by_the_discriminators_gate(cls, space, key, shared):
    discriminator = scramble(sized(OptionatedMLPDiscriminator(num_options=3, gate_hidden_sizes=4), space))
    discriminator.filter.update(RNG.normal(2, 3, (9, 4)))
    policy = scramble(sized(cls(num_options=3, hidden_sizes=5, use_shared_layer=shared), space))
    policy.set_external_values(discriminator.get_external_parameters())
    states = (X - discriminator.filter.mean[:2]) / discriminator.filter.std[:2]
    gate = special.softmax(
        layer(discriminator.params, "gate/out", np.tanh(layer(discriminator.params, "gate/0", states))), 1
    )
    trunks = [np.tanh(layer(policy.params, "trunk/0" if shared else f"option{k}/0", X)) for k in range(3)]
    expected = sum(gate[:, [k]] * layer(policy.params, f"option{k}/out", trunks[k]) for k in range(3))
    dist = policy.dist_info(X)
    np.testing.assert_allclose(dist["gate_dist"], gate, atol=1e-5)
    np.testing.assert_allclose(dist[key], expected, atol=1e-5)
    assert not any(name.startswith("gate") for name in policy.params)
    if key == MU:
        logstds = np.array([policy.params[f"option{k}/logstd"] for k in range(3)])
        np.testing.assert_allclose(dist[LOGSTD], gate @ logstds, atol=1e-5)


@pytest.mark.parametrize("freeze", [True, False])
def test_a_policy_learns_its_own_gate_and_frozen_options_take_no_gradient(freeze):
    policy = scramble(sized(GatedGaussianMLPPolicy(hidden_sizes=3, gate_hidden_sizes=3)))
    policy.rebuild_net(1, freeze, RNG)
    ops = TensorFlowOps()

    def build(params, inputs):
        return gradients(ops.sum(policy.distribution.log_prob(ops, policy.forward(ops, params, inputs), X)), params)

    still = {name for name, value in GraphFunction(build)(policy.params, policy.inputs(X)).items() if not value.any()}
    assert still == {name for name in policy.params if freeze and name.startswith(("option0", "option1"))}
