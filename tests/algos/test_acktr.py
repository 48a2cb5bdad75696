import copy

import numpy as np
import pytest

from irl_lib import load_policy
from irl_lib.algos import GAIL, AdversarialTrainer
from irl_lib.algos.core.assembly import Assembly
from irl_lib.algos.rl.acktr import ACKTR
from irl_lib.demos import record_rollouts
from irl_lib.discriminators import OptionatedMLPDiscriminator
from irl_lib.envs.source import EnvSource
from irl_lib.errors import UsageError
from irl_lib.nn import TensorFlowOps, tensorflow
from irl_lib.nn.ops import NUMPY
from irl_lib.optim.kfac import KfacOptimizer
from irl_lib.policies import GatedGaussianMLPPolicy, GaussianMLPPolicy, LinearVF
from irl_lib.policies.actor_critic import ActorCriticPolicy
from irl_lib.policies.convolutional import ConvolutionalPolicy
from irl_lib.policies.kfac_value import KfacValueFunction
from irl_lib.policies.recurrent import ConvolutionalLSTMPolicy, LSTMPolicy, StackedGaussianMLPPolicy
from irl_lib.samplers.paths import concatenate
from irl_lib.state import restore, snapshot
from tests.pixels import SMALL_NET, Spot
from tests.toys import POINT, Point, Recall, point_experts, scramble, sized


def discrete(env=Recall, policy=None, cls=ACKTR, **settings):
    policy = policy or ActorCriticPolicy(hidden_sizes=(8,))
    return cls(env, policy, **{"n_envs": 4, "n_steps": 4, "workers": 0, **settings})


def box(policy=None, value_function=None, cls=ACKTR, **settings):
    policy = policy or StackedGaussianMLPPolicy(hidden_sizes=(4,))
    return cls(Point, policy, value_function or LinearVF(), **{"n_envs": 2, "n_steps": 30, "workers": 0, **settings})


def sample(algo):
    algo._submit()
    return algo.samplers.collect()


def small_lstm():
    return LSTMPolicy(hidden_sizes=(), n_lstm=8)


def test_the_lstm_learns_to_remember_where_the_mlp_cannot(tmp_path):
    with discrete(policy=small_lstm(), n_envs=16) as lstm, discrete(n_envs=16) as mlp:
        assert lstm.learn(4000, progress=False).evaluate(40)["mean_return"] == 1
        assert mlp.learn(4000, progress=False).evaluate(40)["mean_return"] < 0.5
        assert set(lstm.optimizer.factors.bases) == {
            f"{layer}/kernel & {layer}/bias" for layer in ("lstm", "policy/out", "value/out")
        }
        lstm.save(tmp_path)
    policy = load_policy(tmp_path)
    for sign in (0, 1):
        policy.reset()
        assert [policy.act(row, True)[0] for row in ([2 * sign - 1, 0], [0, 0], [0, 1])][-1] == sign


def test_the_convolutional_policy_learns_from_pixels():
    with discrete(Spot, ConvolutionalPolicy(**SMALL_NET), n_envs=8, gamma=0, max_factor_size=40) as algo:
        assert algo.learn(4000, progress=False).evaluate()["mean_return"] > 9
        assert algo.optimizer.factors.means["trunk/0/kernel & trunk/0/bias"]["A"].shape == (2, 33, 33)


@pytest.mark.parametrize(
    "env, make",
    [
        (Recall, small_lstm),
        (Point, small_lstm),
        (Point, StackedGaussianMLPPolicy),
        (Spot, lambda: ConvolutionalLSTMPolicy(**SMALL_NET, n_lstm=3)),
    ],
)
@pytest.mark.parametrize("window", [3, 7])
def test_a_replay_gives_what_the_policy_gave_step_by_step(env, make, window):
    with ACKTR(env, make(), n_envs=2, n_steps=25, workers=0) as algo:
        scramble(algo.policy)
        sample(algo)
        paths = sample(algo)
    replayed = algo.policy.evaluate_inputs(algo.policy.replay_inputs(paths, window))
    for name in paths[0]["info"].keys() - {"memory"}:
        np.testing.assert_allclose(replayed[name], concatenate([path["info"] for path in paths], name), atol=1e-4)
    assert {bool(path["info"]["memory"][0].any()) == (path["timesteps"][0] > 0) for path in paths} == {True}


def test_the_lstm_cell_follows_its_equations():
    policy, x, (c, h) = scramble(sized(small_lstm())), np.float32([0.3, -1]), np.random.default_rng(0).random((2, 8))
    i, f, o, u = np.split(np.append(x, h) @ policy.params["lstm/kernel"] + policy.params["lstm/bias"], 4)
    cell = c / (1 + np.exp(-f)) + np.tanh(u) / (1 + np.exp(-i))
    memory = policy.step(x[None], np.append(c, h)[None], None)[2]
    np.testing.assert_allclose(memory[0], np.append(cell, np.tanh(cell) / (1 + np.exp(-o))), atol=1e-5)


def test_the_box_policy_sees_the_previous_filtered_observation():
    policy, rows = sized(StackedGaussianMLPPolicy(hidden_sizes=())), np.float32([[1, 2], [3, 8]])
    policy.ob_rms.update(rows)
    kernel = policy.params["policy/out/kernel"]
    np.testing.assert_allclose(np.linalg.norm(kernel, axis=0), 0.1, 1e-5)
    means = [policy.act(row)[1]["action_dist_mu"] for row in rows]
    np.testing.assert_allclose(means, np.array([[-1, -1, 0, 0], [1, 1, -1, -1]]) @ kernel, atol=1e-6)


def test_the_parts_follow_the_spaces():
    for env, policy, value_function, steps in [
        (Recall, ActorCriticPolicy, type(None), 20),
        (Spot, ConvolutionalPolicy, type(None), 20),
        (Point, StackedGaussianMLPPolicy, KfacValueFunction, 125),
    ]:
        algo = ACKTR(env)
        assert (type(algo.policy), type(algo.value_function), algo.steps_per_env) == (policy, value_function, steps)
    assert ACKTR(Point, n_envs=4, timesteps_per_batch=100).steps_per_env == 25


def test_the_discrete_update_is_the_one_that_the_equations_give():
    settings = dict(ent_coef=0.3, vf_coef=0.7, vf_fisher_coef=0.6, gamma=0.9, lam=1, normalize_values=False)
    steps = dict(learning_rate=0.2, momentum=0.5, kfac_clip=1e9, epsilon=0.1, weight_decay=0.4, cold_iter=0)
    with discrete(policy=ActorCriticPolicy(hidden_sizes=(), use_ob_rms=False), **settings, **steps) as algo:
        old = dict(scramble(algo.policy).params)
        noise = copy.deepcopy(algo.rng).standard_normal(16)
        _, paths = algo.step()
    weights = {head: np.vstack([old[f"{head}/out/kernel"], old[f"{head}/out/bias"]]) for head in ("policy", "value")}
    returns = []
    for path in paths:
        end = 0 if path["terminated"] else np.append(path["next_observations"][-1], 1) @ weights["value"][:, 0]
        stream = np.append(path["rewards"], end)
        returns += [np.polyval(stream[t:][::-1], 0.9) for t in range(len(stream) - 1)]
    x, taken = (
        np.hstack([concatenate(paths, "observations"), np.ones((16, 1))]),
        np.eye(2)[concatenate(paths, "actions")],
    )
    advantage, p = np.array(returns)[:, None] - x @ weights["value"], NUMPY.softmax(x @ weights["policy"])
    entropy = -(p * np.log(p)).sum(1, keepdims=True)
    expected = {"SurrogateLoss": -np.mean(advantage * taken * np.log(p)) * 2, "ValueLoss": np.mean(advantage**2)}
    expected.update(Entropy=entropy.mean(), MeanAdvantage=advantage.mean(), MeanDiscountedReturn=np.mean(returns))
    expected["Loss"] = expected["SurrogateLoss"] - 0.3 * expected["Entropy"] + 0.7 * expected["ValueLoss"]
    assert {name: algo.history[-1][name] for name in expected} == pytest.approx(expected, rel=1e-4)
    for head, slope, sampled in [
        ("policy", -advantage * (taken - p) + 0.3 * p * (np.log(p) + entropy), taken - p),
        ("value", -2 * 0.7 * advantage, 2 * 0.6 * noise[:, None]),
    ]:
        fisher = np.kron(x.T @ x / 16, sampled.T @ sampled / 16)
        natural = np.linalg.solve(fisher + 0.5 * np.eye(len(fisher)), (x.T @ slope / 16).ravel())
        new = np.vstack([algo.policy.params[f"{head}/out/{name}"] for name in ("kernel", "bias")])
        np.testing.assert_allclose((new - weights[head]).ravel(), -0.2 * 0.5 * natural, atol=1e-5)


def test_the_optimisers_get_every_setting():
    settings = dict(momentum=0.3, kfac_update=7, epsilon=0.2, stats_decay=0.6, cold_iter=3, cold_lr=0.04, clip_kl=0.5)
    settings.update(max_grad_norm=9, async_eigen_decomp=True, learning_rate=0.02)
    value_function = sized(KfacValueFunction(weight_decay=0.1, hidden_sizes=(), **settings))
    for optimizer in (discrete(**settings).optimizer, value_function.optimizer):
        assert isinstance(optimizer, KfacOptimizer)
        assert {name: getattr(optimizer, name) for name in settings} == settings
    assert value_function.optimizer.weight_decay_dict == {"value/out/kernel": 0.1}


@pytest.mark.parametrize("normalize", [False, True])
def test_the_value_heads_units_and_the_advantages_are_standardised_on_request(normalize):
    with discrete(normalize_values=normalize, normalize_advantage=normalize) as algo:
        paths = sample(algo)
        for path in paths:
            path["rewards"] = 100 * path["rewards"] + 50
        algo.add_advantages(paths)
        batch, targets = algo.make_batch(paths), concatenate(paths, "lambda_returns")
        for name in ("advantage", "value_targets"):
            assert np.allclose([batch[name].mean(), batch[name].std()], [0, 1], atol=1e-4) == normalize
        decoded = batch["old/value"] * targets.std() + targets.mean() if normalize else batch["old/value"]
        np.testing.assert_allclose(algo.value(concatenate(paths, "observations")), decoded, 1e-4, 1e-4)


@pytest.mark.parametrize("schedule, rates", [("linear", [0.2, 0.15, 0.1, 0.05]), ("constant", [0.2] * 4)])
def test_the_learning_rate_follows_its_schedule(schedule, rates):
    with discrete(policy=ActorCriticPolicy(hidden_sizes=()), learning_rate=0.2, lr_schedule=schedule) as algo:
        assert [row["LearningRate"] for row in algo.learn(64, progress=False).history] == pytest.approx(rates)


def test_the_step_size_follows_the_desired_kl_within_its_bounds():
    with box(learning_rate=0.3, desired_kl=0.01, kl_decay_share=0.5, final_kl_scale=0.2) as algo:
        rows = algo.learn(20 * 60, progress=False).history
        desired = [0.01 * min(1, 1 - 0.8 * (index - 10) / 10) for index in range(20)]
        assert [row["DesiredKL"] for row in rows] == pytest.approx(desired)
        for row, after in zip(rows, rows[1:]):
            ratio = row["KLDifference"] / row["DesiredKL"]
            factor = 1 / 1.5 if ratio > 2 else 1.5 if ratio < 0.5 else 1
            assert after["LearningRate"] == pytest.approx(min(row["LearningRate"] * factor, 1))
        for algo.desired_kl, algo.step_factor, bound in [(1e9, 3, 1), (-1, 4e-8, 1e-8)]:
            algo.step()
            assert algo.step_factor * 0.3 == pytest.approx(bound)


def test_the_value_net_sees_both_observations_the_action_and_the_time():
    value_function = sized(KfacValueFunction(hidden_sizes=(), normalize=False))
    info = dict(memory=[[3, 4]], action_dist_mu=[[5, 6]], action_dist_logstd=np.log([[7, 8]]))
    path = {"observations": np.float32([[1, 2]]), "timesteps": np.array([90]), "info": info}
    expected = np.array([1, 2, 3, 4, 5, 6, 7, 8, 9, 1]) @ value_function.params["value/out/kernel"]
    np.testing.assert_allclose(value_function.predict(path), expected, 1e-5)


@pytest.mark.parametrize("batch_size, decay", [(None, 0.0), (20, 100.0)])
def test_the_value_net_fits_by_its_own_kfac_as_far_as_its_decay_allows(batch_size, decay):
    value_function = KfacValueFunction(hidden_sizes=(), updates=60, batch_size=batch_size, weight_decay=decay)
    with box(value_function=value_function) as algo:
        paths = sample(algo)
        for path in paths:
            path["lambda_returns"] = 30 * path["info"]["memory"][:, 0] + 100
        value_function.fit(paths)
    error = np.concatenate([value_function.predict(path) - path["lambda_returns"] for path in paths])
    assert (error.std() < 0.3 * concatenate(paths, "lambda_returns").std()) == (decay == 0)
    assert value_function.optimizer.steps == 60


def test_probabilities_values_and_the_first_state_are_on_offer():
    algo, rows = discrete(policy=small_lstm()), np.float32([[1, 0], [0, 1]])
    state = np.random.default_rng(0).random((2, 16)).astype(np.float32)
    info = scramble(algo.policy).step(rows, state * [[1], [0]], None)[1]
    np.testing.assert_allclose(algo.proba_step(rows, state, [0, 1]), NUMPY.softmax(info["action_dist_logits"]), 1e-4)
    np.testing.assert_allclose(algo.value(rows, state, [False, True]), info["value"], 1e-4)
    assert np.array_equal(algo.initial_state, np.zeros((4, 16))) and discrete().initial_state is None
    means, deviations = box(GaussianMLPPolicy(init_std=0.4)).proba_step(rows)
    assert means.shape == (2, 2) and np.allclose(deviations, 0.4)
    for arguments in [(rows[0],), (rows, state[:1])]:
        with pytest.raises(UsageError, match="observations"):
            algo.value(*arguments)


def test_histograms_go_to_tensorboard_on_request(tmp_path):
    with discrete(policy=ActorCriticPolicy(hidden_sizes=()), full_tensorboard_log=True) as algo:
        algo.step()
        assert "log_to" in algo.logger.messages[-1]
        algo.log_to(tmp_path)
        _, paths = algo.step()
        algo.full_tensorboard_log = False
        algo.step()
    (events,) = tmp_path.glob("events.out.tfevents.*")
    values = [(e.step, value) for e in tensorflow().train.summary_iterator(str(events)) for value in e.summary.value]
    assert {"Loss", "ValueLoss", "LearningRate", "MeanAdvantage"} <= {value.tag for _, value in values}
    ((step, histogram),) = [(step, value.histo) for step, value in values if value.tag == "batch/advantage"]
    assert (step, sum(histogram.bucket), histogram.max) == (32, 16, concatenate(paths, "advantage").max())


def test_a_subclass_adds_to_the_loss_and_a_nan_there_does_not_end_the_run():
    class Poisoned(ACKTR):
        def make_batch(self, paths):
            return {**super().make_batch(paths), "poison": np.array([np.nan if self.iteration == 2 else 0.0])}

        def loss(self, params, batch):
            loss, stats = super().loss(params, batch)
            penalty = TensorFlowOps().sum(batch["poison"] * params["policy/logstd"])
            return loss + penalty, {**stats, "Penalty": penalty}

    with box(cls=Poisoned) as algo, pytest.warns(RuntimeWarning, match="NaN"):
        weights = [algo.step() and algo.get_param_values() for _ in range(4)]
    assert [np.array_equal(*pair) for pair in zip(weights, weights[1:])] == [False, True, False]
    assert [row["KfacFailures"] for row in algo.history] == [0, 0, 1, 1] and algo.history[-1]["Penalty"] == 0


def test_a_learner_process_and_a_restored_copy_make_the_same_updates():
    def make(**settings):
        value_function = KfacValueFunction(hidden_sizes=(), updates=4, cold_iter=1)
        return box(StackedGaussianMLPPolicy(hidden_sizes=()), value_function, async_eigen_decomp=True, **settings)

    with make() as inline, make(learner_process=True) as apart:
        batches = [sample(inline) for _ in range(5)]
        for paths in batches[:3]:
            inline.step(paths)
        restore(apart, copy.deepcopy(snapshot(inline)))
        for paths in batches[3:]:
            inline.step(paths)
            apart.step(paths)
        assert np.array_equal(inline.get_param_values(), apart.get_param_values())
        assert np.array_equal(inline.value([[0.1, 0.2]]), apart.value([[0.1, 0.2]]))


def test_a_gated_policy_learns_its_own_gate_and_grows_with_its_old_options_frozen():
    with box(GatedGaussianMLPPolicy(hidden_sizes=(4,), gate_hidden_sizes=(), num_options=1)) as algo:
        algo.learn(180, progress=False)
        algo.rebuild_net(2, stop_old_option_gradients=True)
        before = dict(algo.policy.params)
        algo.learn(180, progress=False)
    moved = {name.split("/")[0] for name, value in algo.policy.params.items() if (value != before[name]).any()}
    assert moved == {"trunk", "gate", "option1", "option2"}
    assert {"option2/logstd", "option2/out/kernel & option2/out/bias"} <= set(algo.optimizer.factors.bases)


def test_a_discriminators_gate_brings_a_gated_policy_and_a_value_function():
    experts = record_rollouts(Recall, lambda _: 0, 5)
    discriminator = OptionatedMLPDiscriminator(hidden_sizes=(), gate_hidden_sizes=(), gradient_penalty_weight=0)
    with AdversarialTrainer(ACKTR(Recall, n_envs=2, workers=0, cold_iter=0), discriminator, experts) as trainer:
        before = trainer.algo.get_param_values()
        trainer.learn(400, progress=False)
        trainer.stop_inverse()
        trainer.step()
    assert [row["Timesteps"] for row in trainer.history] == [200, 200, 40]
    assert trainer.policy.gate and trainer.algo.value_function and "GateKL" in trainer.history[0]
    assert (trainer.algo.get_param_values() != before).any()


def test_gail_assembles_acktr_with_its_own_parts():
    model = GAIL(Point, point_experts(), algo=ACKTR, n_steps=7, value_function=dict(updates=3))
    assert isinstance(model.policy, StackedGaussianMLPPolicy)
    assert (model.algo.steps_per_env, model.algo.value_function.updates) == (7, 3)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: box(timesteps_per_batch=10), "only one"),
        (lambda: box(vf_coef=1), "predicts values"),
        (lambda: box(learning_rate=2), "1e-8 to 1"),
        (lambda: box(kl_decay_share=0, final_kl_scale=0.5), "needs kl_decay_share"),
        (lambda: discrete(desired_kl=0.5), "adaptive"),
        (lambda: discrete(momentum=1), "below 1"),
        (lambda: discrete(value_function=LinearVF()), "its own values"),
        (lambda: sized(KfacValueFunction(), EnvSource(Recall).spaces), "Box actions"),
        (lambda: sized(KfacValueFunction(), POINT).predict({"observations": 0}), "policy's outputs"),
        (lambda: discrete(policy_kwargs={"n_lstm": 3}), "Give those settings to your policy"),
        (lambda: ACKTR(Recall, policy_kwargs={"n_lstm": 3}), "Unknown ActorCriticPolicy setting"),
    ],
)
def test_what_cannot_work_is_refused_with_advice(make, message):
    with pytest.raises(UsageError, match=message):
        make()


@pytest.mark.parametrize(("given", "steps"), [({}, 500), ({"timesteps_per_batch": 50}, 10), ({"n_steps": 4}, 4)])
def test_either_setting_changes_the_presets_batch(given, steps):
    with Assembly(Point, {"algo": "acktr", **given}, preset="paper").make_algo() as algo:
        assert algo.steps_per_env == steps


def test_policy_kwargs_size_the_default_policy_or_a_class():
    assert ACKTR(Recall, policy_kwargs={"hidden_sizes": 5}).policy.params["trunk/0/kernel"].shape == (2, 5)
    assert ACKTR(Point, LSTMPolicy, policy_kwargs={"n_lstm": 3}).initial_state.shape == (20, 6)


def test_the_sources_summaries_are_logged_and_verbose_prints_them(capsys):
    with discrete(verbose=1, nprocs=2, vf_fisher_coef=0.5) as algo, discrete(vf_fisher_coef=0.5) as quiet:
        paths = algo.step()[1]
        assert "entropy_loss" in capsys.readouterr().out
        quiet.step()
    assert not capsys.readouterr().out
    np.testing.assert_array_equal(algo.get_param_values(), quiet.get_param_values())
    row, logits = algo.history[0], concatenate([path["info"] for path in paths], "action_dist_logits")
    log_probs = logits[np.arange(16), concatenate(paths, "actions")] - np.log(np.exp(logits).sum(axis=1))
    assert row["policy_gradient_fisher_loss"] == pytest.approx(log_probs.mean(), abs=1e-5)
    assert row["value_function_fisher_loss"] < 0
    terms = row["policy_gradient_loss"] - 0.002 * row["entropy_loss"] + 0.25 * row["value_function_loss"]
    assert row["loss"] == pytest.approx(terms, abs=1e-5)
    means = [0.25, concatenate(paths, "returns").mean(), concatenate(paths, "advantage").mean()]
    assert [row["learning_rate"], row["discounted_rewards"], row["advantage"]] == pytest.approx(means)
