import itertools

import numpy as np
import pytest
from gymnasium import spaces
from scipy import special, stats

from irl_lib import UsageError
from irl_lib.discriminators import MLPDiscriminator, OptionatedMLPDiscriminator, process_samples_with_reward_extractor
from irl_lib.envs.spaces import Space
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.params import flatten
from tests.toys import POINT, jacobian, scramble, sized

RNG = np.random.default_rng(0)
# Three expert rows among seven of the learner's, in no order.
LABELS = np.float32([1, 0, 0, 1, 0, 0, 0, 1, 0, 0])
X = (RNG.normal(size=(10, 2)) + 2 * LABELS[:, None]).astype(np.float32)
BLENDS = RNG.normal(size=(4, 2))
OLD_GATE = special.softmax(6 * RNG.normal(size=(10, 3)), axis=1)
BATCH = {"inputs": X, "labels": LABELS, "blends": BLENDS, "old_log_gate": np.log(OLD_GATE)}
PLAIN = dict(inputs="state", hidden_sizes=4, gradient_penalty_weight=0, use_expert_filter=False)


def single(**settings):
    return scramble(sized(MLPDiscriminator(**{**PLAIN, **settings})))


def mixture(**settings):
    return scramble(
        sized(OptionatedMLPDiscriminator(**{**PLAIN, "num_options": 3, "gate_hidden_sizes": 4, **settings}))
    )


def net(params, trunk, head, x, activation=np.tanh):
    hidden = activation(x @ params[f"{trunk}/0/kernel"] + params[f"{trunk}/0/bias"])
    return hidden @ params[f"{head}/out/kernel"] + params[f"{head}/out/bias"]


def gate_and_options(discriminator, x):
    params, names = discriminator.params, [f"option{k}" for k in range(discriminator.num_options)]
    options = [net(params, "trunk" if discriminator.use_shared_layer else name, name, x) for name in names]
    return special.softmax(net(params, "gate", "gate", x), axis=-1), np.concatenate(options, axis=-1)


def both_sides(values):
    return values[LABELS == 0].mean() + values[LABELS == 1].mean()


def cross_entropy(f):
    return -np.log(np.where(LABELS == 1, special.expit(f), 1 - special.expit(f)))


def entropy(f):
    return stats.bernoulli(special.expit(f.astype(float))).entropy()


def l2(params):
    return sum((params[name] ** 2).sum() / 2 for name in params if "kernel" in name) / len(params)


def loss_of(discriminator, batch=BATCH):
    return GraphFunction(discriminator.loss)(discriminator.params, batch)


def test_the_regular_loss_weighs_both_sides_alike_wherever_their_rows_are():
    discriminator = single(ent_reg_weight=0.3, l2_penalty_weight=0.2)
    f = net(discriminator.params, "logit", "logit", X)[:, 0]
    loss, logged = loss_of(discriminator)
    assert logged["L2Loss"] == pytest.approx(0.2 * l2(discriminator.params), rel=1e-5)
    assert loss == pytest.approx(both_sides(cross_entropy(f) - 0.3 * entropy(f)) + logged["L2Loss"], rel=1e-5)
    accuracies = [((f > 0) == LABELS).mean(), (f[LABELS == 0] < 0).mean(), (f[LABELS == 1] > 0).mean()]
    assert [logged[f"{side}Accuracy"] for side in ("", "Learner", "Expert")] == pytest.approx(accuracies)


def test_the_wasserstein_loss_is_the_difference_of_the_mean_logits():
    f = net(single().params, "logit", "logit", X)[:, 0]
    assert loss_of(single(objective="wgan"))[0] == pytest.approx(
        f[LABELS == 0].mean() - f[LABELS == 1].mean(), rel=1e-5
    )


@pytest.mark.parametrize(("target", "clip"), [(0, None), (1, None), (1, 0.05)])
def test_the_gradient_penalty_goes_through_the_networks_own_activation(target, clip):
    discriminator = single(
        activation="softplus", gradient_penalty_weight=2, gradient_penalty_target=target, gradient_penalty_clip=clip
    )

    def f(x):
        return net(discriminator.params, "logit", "logit", x, lambda h: np.log1p(np.exp(h)))[..., 0]

    slopes = np.clip([jacobian(f, row) for row in BLENDS], -(clip or 99), clip or 99)
    penalty = 2 * np.mean((np.linalg.norm(slopes, axis=1) - target) ** 2)
    assert loss_of(discriminator)[0] == pytest.approx(both_sides(cross_entropy(f(X))) + penalty, rel=1e-4)


@pytest.mark.parametrize(("size", "weight"), [(5, 0.125), (30, 1)])
def test_the_default_gradient_penalty_is_lighter_in_few_dimensions(size, weight):
    wide = POINT._replace(observation=Space.of(spaces.Box(-1, 1, (size,))))
    linear = sized(MLPDiscriminator(inputs="state", hidden_sizes=()), wide)  # its kernel has norm 1
    assert linear.step(np.eye(size)[:2], [0, 1])["GradientPenalty"] == pytest.approx(weight, rel=1e-5)


def test_blends_lie_between_filtered_expert_and_learner_rows():
    class Spy(MLPDiscriminator):
        def loss(self, params, batch):
            loss, logged = super().loss(params, batch)
            return loss, {**logged, "Blend": batch["blends"][0]}

    spy = sized(Spy(**{**PLAIN, "use_rms_filter": True, "gradient_penalty_weight": 1}))
    # The two rows standardise to (−1, 1) and (1, −1).
    blends = np.array([spy.step([[100, 900], [300, 500]], [0, 1])["Blend"] for _ in range(30)])
    np.testing.assert_allclose(blends[:, 0], -blends[:, 1], atol=1e-5)
    assert -1 <= blends.min() < -0.7


def test_weight_clipping_leaves_the_filter_alone():
    discriminator = single(objective="wgan", use_rms_filter=True)
    discriminator.step(X + 50, LABELS)
    assert abs(flatten(discriminator.params)).max() > 0.1
    discriminator.step(X + 50, LABELS, clip_weights=True)
    assert abs(flatten(discriminator.params)).max() == pytest.approx(0.01)
    np.testing.assert_allclose(discriminator.filter.mean, X.mean(0) + 50, rtol=1e-6)
    always = single(clip_weights=True)
    always.step(X, LABELS)
    assert abs(flatten(always.params)).max() == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("setting", "rows", "clip"),
    [
        ("use_rms_filter", np.r_[X, X + 1], 5),
        ("normalize_obs", np.r_[X, X + 1], 1e9),
        ("use_expert_filter", X[LABELS == 1], 10),
    ],
)
def test_each_filter_standardises_by_its_own_rows_and_clips_at_its_own_limit(setting, rows, clip):
    discriminator = single(**{setting: True})
    discriminator.step(X, LABELS)
    discriminator.step(X + 1, LABELS)
    probe = np.float32([[100, 1]])
    np.testing.assert_allclose(
        discriminator.filter(probe), np.minimum((probe - rows.mean(0)) / rows.std(0), clip), rtol=1e-4
    )


def test_a_column_in_which_the_expert_never_moves_keeps_its_detail():
    discriminator, rows = single(use_expert_filter=True), np.where(LABELS[:, None] == 1, 0, X)
    discriminator.step(rows, LABELS)
    np.testing.assert_allclose(discriminator.filter.std, 0.1 * X[LABELS == 0].std(0), rtol=1e-5)


@pytest.mark.parametrize(("settings", "updates"), [({"batch_size": None}, 3), ({"batch_size": 3}, 6)])
def test_epochs_batch_size_and_learning_rate_set_how_far_a_step_goes(settings, updates):
    # With a linear logit and this loss every gradient is the same, so each Adam update is one learning rate long.
    discriminator = single(hidden_sizes=(), objective="wgan", num_epochs_per_step=3, learning_rate=0.1, **settings)
    before = discriminator.params["logit/out/kernel"]
    discriminator.step(np.outer(LABELS, [1, -1]), LABELS)
    np.testing.assert_allclose(
        (discriminator.params["logit/out/kernel"] - before)[:, 0], [0.1 * updates, -0.1 * updates], rtol=1e-3
    )


def test_each_form_of_reward_follows_from_d_and_stays_finite():
    f = net(single().params, "logit", "logit", X)[:, 0]
    d = special.expit(f)
    for name, expected in {"d": d, "neg_log_one_minus_d": -np.log(1 - d), "log_d": np.log(d), "logit": f}.items():
        np.testing.assert_allclose(single(reward=name).get_reward(X), expected, atol=1e-5)
        assert np.isfinite(single(reward=name, hidden_sizes=()).get_reward(1e6 * X)).all()


def test_the_inputs_are_what_the_setting_names_with_actions_clipped_or_one_hot():
    row = dict(observations=[[1, 2]], actions=[[-3, 0.5]], next_observations=[[5, 7]])
    expected = {"state": [], "state_next": [5, 7], "state_action": [-1, 0.5], "state_action_next": [-1, 0.5, 5, 7]}
    for inputs, rest in expected.items():
        assert single(inputs=inputs).features(**row).tolist() == [[1, 2, *rest]]
    discrete = sized(MLPDiscriminator(inputs="state_action"), POINT._replace(action=Space.of(spaces.Discrete(3))))
    assert discrete.features([1, 2], 2).tolist() == [[1, 2, 0, 0, 1]]
    with pytest.raises(UsageError, match="pass actions too"):
        discrete.get_reward(X)
    with pytest.raises(UsageError, match="both learner rows"):
        single().step(X, 0 * LABELS)


@pytest.mark.parametrize("trust_region", [False, True])
def test_every_term_of_the_mixtures_loss(trust_region):
    discriminator = mixture(
        use_gated_trust_region=trust_region, use_shared_layer=trust_region, cross_entropy_reweighting=1.5,
        ent_reg_weight=0.2, lambda_s=3, tau=0.2, uniform_distribution_rescale=2, lambda_v=0.7, l2_penalty_weight=0.1,
        mutual_info_penalty_weight=0.4, cv_penalty_weight=0.6, gate_change_penalty=0.8, gradient_penalty_weight=0.9,
    )  # fmt: skip
    g, f = gate_and_options(discriminator, X)
    confidence = np.sqrt(((OLD_GATE - OLD_GATE.mean(0)) ** 2).mean())
    assert abs(g - OLD_GATE).max() > 1 - confidence
    trusted = OLD_GATE + np.clip(g - OLD_GATE, confidence - 1, 1 - confidence) if trust_region else g
    rows = sum(trusted[:, k] * (cross_entropy(f[:, k]) - 0.2 * entropy((g * f).sum(1))) for k in range(3)) / 3
    rho = np.array([stats.pearsonr(f[:, i], f[:, j])[0] for i, j in itertools.combinations(range(3), 2)])
    slopes = [jacobian(lambda x: np.dot(*gate_and_options(discriminator, x)), row) for row in BLENDS]
    expected = {
        "CrossEntropyLoss": 1.5 * both_sides(rows) / 2,
        "SparsityLoss": 3 * (2 * ((g.mean(0) - 0.2) ** 2).mean() + ((g.mean(1) - 0.2) ** 2).mean()),
        "VarianceLoss": -0.7 * (trusted.var(0).mean() + trusted.var(1).mean()),
        "MutualInfoLoss": 0.4 * (-np.log10(1 - rho**2) / 2).mean() ** 2 / 2,
        "CVLoss": 0.6 * g.sum(0).var() / g.sum(0).mean() ** 2,
        "GateChangeLoss": 0.8 * stats.entropy(OLD_GATE.T, g.T).mean(),
        "L2Loss": 0.1 * l2(discriminator.params),
        "GradientPenalty": 0.9 * np.square(slopes).sum(1).mean(),
    }
    loss, logged = loss_of(discriminator)
    assert {name: float(logged[name]) for name in expected} == pytest.approx(expected, rel=1e-3)
    assert loss == pytest.approx(sum(expected.values()), rel=1e-3)
    np.testing.assert_allclose([*logged["Importance"], logged["GateConfidence"]], [*g.sum(0), confidence], rtol=1e-4)
    np.testing.assert_allclose(discriminator.get_logits(X), (g * f).sum(1), atol=1e-5)


def test_the_mixture_takes_the_wasserstein_loss_on_its_mixed_logit():
    discriminator = mixture(objective="wgan", lambda_s=0, lambda_v=0)
    f = np.multiply(*gate_and_options(discriminator, X)).sum(1)
    assert loss_of(discriminator)[0] == pytest.approx(f[LABELS == 0].mean() - f[LABELS == 1].mean(), rel=1e-4)


def test_by_default_one_option_has_the_single_discriminators_cross_entropy():
    discriminator = mixture(num_options=1)
    _, logged = loss_of(discriminator, {**BATCH, "old_log_gate": np.zeros((10, 1))})
    assert logged["CrossEntropyLoss"] == pytest.approx(both_sides(cross_entropy(discriminator.get_logits(X))), rel=1e-5)


@pytest.mark.parametrize("case", ["one option", "equal options", "constant options"])
def test_the_mutual_information_never_gives_nan(case):
    discriminator = mixture(num_options=1 if case == "one option" else 2, mutual_info_penalty_weight=1)
    if case != "one option":
        kernel = discriminator.params["option0/out/kernel"] * (case == "equal options")
        discriminator.params.update({"option0/out/kernel": kernel, "option1/out/kernel": kernel})
    logged = discriminator.step(X, LABELS)
    assert logged["MutualInfoLoss"] == pytest.approx(4.5 if case == "equal options" else 0, abs=0.3)
    assert np.isfinite(flatten(discriminator.params)).all()


def test_the_old_gate_is_the_one_from_the_start_of_the_step():
    first, third = (mixture(gate_change_penalty=1, learning_rate=0.1, num_epochs_per_step=n) for n in (1, 3))
    assert first.step(X, LABELS)["GateChangeLoss"] == pytest.approx(0, abs=1e-6)
    assert third.step(X, LABELS)["GateChangeLoss"] > 1e-3


@pytest.mark.parametrize(("freeze", "shared"), [(True, True), (True, False), (False, True)])
def test_rebuild_net_keeps_the_old_options_and_can_freeze_them(freeze, shared):
    discriminator = mixture(num_options=2, use_shared_layer=shared, l2_penalty_weight=0.1, gradient_penalty_weight=1)
    old = discriminator.params
    discriminator.rebuild_net(extra_options=2, stop_old_option_gradients=freeze)
    new = discriminator.params
    assert {name for name in old if not np.array_equal(old[name], new[name])} == {"gate/out/kernel", "gate/out/bias"}
    assert len(discriminator.step(X, LABELS)["Importance"]) == 4
    still = {name for name in new if np.array_equal(new[name], discriminator.params[name])}
    assert still == {name for name in new if freeze and name.startswith(("option0", "option1"))}


def test_the_processor_swaps_the_rewards_and_filters_once_without_touching_the_path():
    discriminator = single()
    paths = [{"observations": rows.copy(), "rewards": np.full(len(rows), 7.0)} for rows in (X[:3], X[3:])]
    for _ in range(2):
        process_samples_with_reward_extractor(
            paths, discriminator, batch_size=4, obs_filter=lambda rows: rows + 1, filter_rows=False
        )
    for key, expected in {"observations": X, "true_rewards": 7, "rewards": discriminator.get_reward(X + 1)}.items():
        np.testing.assert_allclose(np.concatenate([path[key] for path in paths]), expected, rtol=1e-5)
    np.testing.assert_array_equal(paths[1]["raw_rewards"], paths[1]["rewards"])
