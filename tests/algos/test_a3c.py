import copy
import os
import time

import numpy as np
import pytest

from irl_lib.algos import AdversarialTrainer, OptionGAN
from irl_lib.algos.rl.a3c import A3C
from irl_lib.algos.rl.actor import ActorResult
from irl_lib.algos.rl.estimators import PolicyEstimator, ValueEstimator
from irl_lib.discriminators import Discriminator
from irl_lib.errors import UsageError
from irl_lib.nn.ops import TensorFlowOps
from irl_lib.nn.params import unflatten
from irl_lib.policies import GaussianOptionPolicy
from irl_lib.policies.actor_critic import ActorCriticPolicy
from irl_lib.policies.convolutional import ConvolutionalPolicy
from irl_lib.samplers.paths import concatenate
from irl_lib.state import restore, snapshot
from irl_lib.workers import mpi
from tests.pixels import SMALL_NET, Spot
from tests.toys import Point, jacobian, point_experts, scramble, sized

SMALL = dict(timesteps_per_batch=40, n_steps=5, n_envs=2, n_actors=1, workers=0)
ONE_UPDATE = dict(timesteps_per_batch=60, n_steps=30)


def small_policy():
    return scramble(sized(ActorCriticPolicy(hidden_sizes=(3,), activation="relu", use_ob_rms=False)))


def small_a3c(env=Point, cls=A3C, **settings):
    return cls(env, small_policy(), **{**SMALL, **settings})


def walled():
    return Point(limit=8, wall=1.2)


def by_hand(policy, theta, rows):
    """The features, the means, log σ and the values, in float64."""
    ends = np.cumsum([policy.params[name].size for name in sorted(policy.params)])
    p = {n: v.reshape(policy.params[n].shape) for n, v in zip(sorted(policy.params), np.split(theta, ends[:-1]))}
    features = np.maximum(rows @ p["trunk/0/kernel"] + p["trunk/0/bias"], 0)
    mu = features @ p["policy/out/kernel"] + p["policy/out/bias"]
    return features, mu, p["policy/logstd"], features @ p["value/out/kernel"][:, 0] + p["value/out/bias"]


def test_an_update_is_one_rmsprop_step_on_each_of_the_two_losses():
    rates = dict(learning_rate=0.01, value_learning_rate=0.03, rmsprop_decay=0.9, rmsprop_epsilon=0.5)
    with small_a3c(walled, **ONE_UPDATE, **rates, gamma=0.9, lam=1, entcoeff=0.3, normalize_values=False) as model:
        theta = model.get_param_values().astype(float)
        _, paths = model.step()
    ends = {(path["terminated"], path["truncated"]) for path in paths}
    assert ends == {(True, False), (False, True), (False, False)}
    targets = []
    for path in paths:
        after = 0 if path["terminated"] else by_hand(model.policy, theta, path["next_observations"])[3][-1]
        rewards = np.append(path["rewards"], after)
        targets += [rewards[t:] @ 0.9 ** np.arange(len(rewards) - t) for t in range(len(rewards) - 1)]
    rows, actions = concatenate(paths, "observations"), concatenate(paths, "actions")
    features, _, logstd, values = by_hand(model.policy, theta, rows)

    def losses(theta):
        _, mu, logstd, new_values = by_hand(model.policy, theta, rows)
        log_probs = np.sum(-0.5 * ((actions - mu) / np.exp(logstd)) ** 2 - logstd - 0.5 * np.log(2 * np.pi), 1)
        entropy = np.sum(logstd + 0.5 * np.log(2 * np.pi * np.e))
        return np.array([-np.sum(log_probs * (targets - values) + 0.3 * entropy), np.sum((new_values - targets) ** 2)])

    gradients = jacobian(losses, theta)
    steps = np.array([[0.01], [0.03]]) * gradients / np.sqrt(0.9 + 0.1 * gradients**2 + 0.5)
    np.testing.assert_allclose(model.get_param_values(), theta - steps.sum(0), atol=1e-5)
    assert all(unflatten(step, model.policy.params)["trunk/0/kernel"].any() for step in steps)
    expected = {
        **dict(zip(("PolicyLoss", "ValueLoss"), losses(theta))),
        **dict(MinValue=values.min(), MeanValue=values.mean(), MaxValue=values.max()),
        **dict(MinTarget=min(targets), MeanTarget=np.mean(targets), MaxTarget=max(targets)),
        **dict(Fc1Activation=features.mean(), Fc1ZeroShare=np.mean(features == 0), Updates=1, GradientAge=0),
        "Entropy": np.sum(logstd + 0.5 * np.log(2 * np.pi * np.e)),
    }
    assert {name: model.history[0][name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_each_estimator_keeps_its_own_squares_and_a_local_copy_has_none():
    policy = small_policy()
    estimators = PolicyEstimator(policy), ValueEstimator(policy)
    theta, squares = policy.get_param_values().astype(float), [1.0, 1.0]
    for turn, gradient in enumerate(30 * np.random.default_rng(0).normal(size=(6, theta.size))):
        estimators[turn % 2].apply_gradients(gradient)
        squares[turn % 2] = 0.99 * squares[turn % 2] + 0.01 * gradient**2
        theta -= 2.5e-4 * gradient / np.sqrt(squares[turn % 2] + 1e-6)
    np.testing.assert_allclose(policy.get_param_values(), theta, atol=1e-6)
    local, rows = PolicyEstimator(policy, trainable=False), np.ones((1, 2), np.float32)
    np.testing.assert_allclose(local.predict(rows)["action_dist_mu"], by_hand(policy, theta, rows)[1], atol=1e-5)
    with pytest.raises(UsageError, match="trainable=False"):
        local.apply_gradients(gradient)


def test_new_units_change_no_value_and_the_log_stays_in_those_of_the_reward():
    with small_a3c(learning_rate=1e-12, value_learning_rate=1e-12, lam=0, gamma=0.5) as model:
        theta = model.get_param_values()
        first, paths = model.step()[1], model.step()[1]
    _, _, _, values = by_hand(model.policy, theta, concatenate(paths, "observations"))
    _, _, _, next_values = by_hand(model.policy, theta, concatenate(paths, "next_observations"))
    targets, row = concatenate(paths, "rewards") + 0.5 * next_values, model.history[1]
    assert model.value_estimator.units.shift == pytest.approx(targets.mean(), abs=1e-5)
    np.testing.assert_allclose(concatenate(paths, "advantage"), targets - values, atol=1e-5)
    extremes = [row["MinTarget"], row["MeanValue"], row["MaxValue"]]
    assert extremes == pytest.approx([targets.min(), values.mean(), values.max()], abs=1e-5)
    scale = max(concatenate(first, "lambda_returns").std(), 0.9)
    assert row["ValueLoss"] * row["Updates"] == pytest.approx(np.sum((targets - values) ** 2) / scale**2, rel=1e-4)


def test_inline_actors_take_turns_and_their_steps_are_joined_into_episodes():
    with small_a3c(n_actors=2, timesteps_per_batch=100) as model:
        _, paths = model.step()
    assert (model.history[0]["Updates"], model.history[0]["GradientAge"]) == (20, 19 / 20)
    assert [(path["agentid"], len(path["info"]["value"])) for path in paths] == [
        *((0, length) for length in (20, 20, 10)),
        *((1, length) for length in (20, 20, 10)),
    ]
    for path in paths:
        np.testing.assert_array_equal(path["observations"][1:], path["next_observations"][:-1])
        assert path["truncated"] == (len(path["rewards"]) == 20)


def test_the_schedule_and_changed_settings_reach_the_updates():
    def moves(model):
        weights = [model.get_param_values()]
        model.learn(120, lambda _: weights.append(model.get_param_values()), progress=False)
        return abs(np.diff(weights, axis=0)).max(axis=1)

    # With no decay, a step is the learning rate times the gradient's sign.
    with small_a3c(**ONE_UPDATE, learning_rate=0.1, value_learning_rate=1e-9, rmsprop_decay=0) as model:
        model.normalize_values, model.final_lr_scale = False, 0.2
        assert moves(model) == pytest.approx([0.1, 0.06], rel=1e-3)
        model.lr_decay_share, model.entcoeff = 0, 1e6
        assert moves(model) == pytest.approx([0.1, 0.1], rel=1e-3)
    assert model.history[-1]["PolicyLoss"] == pytest.approx(-60e6 * model.history[-1]["Entropy"], rel=1e-3)


def test_given_paths_and_further_train_steps_make_the_updates_that_an_actor_would():
    settings = dict(ONE_UPDATE, learning_rate=0.01, normalize_values=False)
    with small_a3c(**settings) as once, small_a3c(**settings) as thrice, small_a3c(**settings) as given:
        paths = once.step()[1]
        given.step(paths)
        np.testing.assert_allclose(given.get_param_values(), once.get_param_values(), atol=1e-6)
        thrice.step(train_steps=3)
        given.step(paths, train_steps=2)
        np.testing.assert_allclose(given.get_param_values(), thrice.get_param_values(), atol=1e-6)
        given.n_steps = 10
        given.step(paths)
    assert [row["Updates"] for row in (*thrice.history, *given.history)] == [3, 1, 2, 3]


def test_a_subclass_runs_in_actor_processes_which_do_not_wait_for_each_other(tmp_path):
    class Slow(Point):
        def step(self, action):
            # The first actor to get here stalls until the other has sent several gradients.
            try:
                (tmp_path / "stalled").mkdir()
                while not (tmp_path / "go").exists():
                    time.sleep(0.01)
            except FileExistsError:
                self.steps = getattr(self, "steps", 0) + 1
                if self.steps == 20:
                    (tmp_path / "go").touch()
            return super().step(action)

    class Pulled(A3C):
        def make_batch(self, paths):
            self.logger.record_tabular("MinPid", os.getpid())
            self.logger.record_tabular("MaxPid", os.getpid())
            assert self.policy_estimator.optimizer is None and self.value_estimator.optimizer is None
            return super().make_batch(paths)

        def loss(self, params, batch):
            pull = TensorFlowOps().sum((params["policy/logstd"] - 5) ** 2)
            return super().loss(params, batch)[0] + 1e4 * pull, {"Pull": pull}

    with small_a3c(Slow, Pulled, workers=2, n_actors=None, learning_rate=0.01) as model:
        model.log_to(tmp_path / "run")  # the folder's lock must stay behind
        model.step()
        pids = model.samplers.transport.pids
        model.step()
    first, second = model.history
    assert [first["MinPid"], first["MaxPid"]] == sorted(pids) and first["GradientAge"] >= 3 / 8
    assert second["Pull"] < first["Pull"] - 1 and second["TotalTimesteps"] == 80


def test_a_nan_gradient_changes_nothing_and_is_named():
    class Broken(A3C):
        def value_loss(self, params, batch):
            loss, stats = super().value_loss(params, batch)
            return loss + TensorFlowOps().sqrt(0 * params["value/out/bias"][0]), stats

    with small_a3c(cls=Broken) as model:
        before = model.get_param_values()
        with pytest.raises(FloatingPointError, match=r"value loss of actor 0 .* iteration 1"):
            model.step()
    np.testing.assert_array_equal(model.get_param_values(), before)


def test_a_restored_learner_makes_the_same_update():
    model, fresh = small_a3c(), small_a3c()
    with model:
        model.step()
    restore(fresh, copy.deepcopy(snapshot(model)))
    gradient = np.ones_like(model.get_param_values())
    for learner in model, fresh:
        learner._apply("actor 0", ActorResult(gradient, -gradient, {"PolicyLoss": 0, "ValueLoss": 0}))
    np.testing.assert_array_equal(model.get_param_values(), fresh.get_param_values())
    assert model.value_estimator.units == fresh.value_estimator.units != (0, 1)


@pytest.mark.parametrize(
    "policy, settings, advice",
    [
        (GaussianOptionPolicy, {}, "Use ActorCriticPolicy or"),
        (ActorCriticPolicy, {"n_envs": 2, "envs_per_actor": 3}, "needs n_envs=None"),
        (ActorCriticPolicy, {"workers": 2, "n_actors": 3}, "leave out n_actors"),
        (ActorCriticPolicy, {"n_envs": 2, "n_actors": 3}, "Raise n_envs"),
        (ActorCriticPolicy, {"lr_decay_share": 0, "final_lr_scale": 0.5}, "needs lr_decay_share"),
    ],
)
def test_what_cannot_work_is_refused_with_advice(policy, settings, advice):
    with pytest.raises(UsageError, match=advice):
        A3C(Point, policy(), **settings)


def test_the_environments_follow_the_number_of_actors():
    pools = [A3C(env, **settings).samplers for env, settings in [(Point, {}), (Point, {"n_actors": 3}), (Point(), {})]]
    assert [(pool.workers, pool.n_envs) for pool in pools] == [(2, 16), (3, 24), (0, 1)]


def test_under_mpi_each_other_rank_is_an_actor(monkeypatch):
    monkeypatch.setattr(mpi, "sampler_ranks", lambda: 5)
    pools = [A3C(Point, **settings).samplers for settings in [{}, {"n_envs": 3}, {"n_actors": 4}, {"workers": 0}]]
    assert [(pool.workers, pool.n_envs) for pool in pools] == [(5, 40), (3, 3), (4, 32), (0, 16)]
    with pytest.raises(UsageError, match="need 7 MPI ranks"):
        A3C(Point, n_actors=6)


def test_the_convolutional_policy_learns_from_pixels():
    assert type(A3C(Spot).policy) is ConvolutionalPolicy
    settings = dict(SMALL, n_envs=4, timesteps_per_batch=500, gamma=0, learning_rate=3e-3, lr_decay_share=0)
    with A3C(Spot, ConvolutionalPolicy(**{**SMALL_NET, "filters": 8, "hidden_sizes": 32}), **settings) as model:
        assert model.learn(3000, progress=False).evaluate()["mean_return"] > 8
    assert 0 < model.history[-1]["Conv1ZeroShare"] < 1


class Counting(Discriminator):
    """Pays 1 more after each of its steps, and 3 for being absorbed."""

    steps = 0

    def step(self, observations, labels):
        self.steps += 1

    def get_reward(self, observations):
        return np.full(len(observations), 1.0 + self.steps)

    def absorbing_reward(self, log_odds, observations):
        return np.full(len(observations), 3.0)


def test_the_actors_get_the_rewards_weights_its_scale_and_the_value_of_ending():
    experts = [{"observations": np.zeros((3, 2)), "terminated": True}] * 2
    with AdversarialTrainer(small_a3c(walled, lam=0, gamma=0.5), Counting(), experts, reward_scale_decay=1) as trainer:
        trainer.step()
        assert (trainer.discriminator.steps, trainer.reward_scale, trainer.history[0]["Updates"]) == (2, 2, 2)
        ended = [path for path in trainer.step()[1] if path["terminated"]]
        # An actor that replaces a dead one is given only the weights, but must know the reward too.
        replacement = trainer.algo.samplers._new_sampler(0).on_compute_gradients(trainer.algo.get_param_values())
    assert replacement.paths[0]["rewards"][0] == trainer.discriminator.get_reward([0]) / 2
    assert ended and [path["lambda_returns"][-1] for path in ended] == pytest.approx([(3 + 3) / 2] * len(ended))


def test_optiongan_shares_its_gate_and_never_sees_the_environments_reward():
    class Scrambled(Point):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return (observation, np.nan, *rest)

    def weights(env):
        reward = {"hidden_sizes": (4,), "gradient_penalty_weight": 0}
        with OptionGAN(env, point_experts(), algo=A3C, discriminator=reward, **SMALL) as model:
            before = model.algo.get_param_values()
            model.learn(80, progress=False)
        assert model.shares_gate and (model.algo.get_param_values() != before).mean() > 0.9
        return model.algo.get_param_values()

    np.testing.assert_array_equal(weights(Point), weights(Scrambled))
    with small_a3c(Scrambled) as model, pytest.raises(UsageError, match="reward in iteration 1 is NaN"):
        model.step()
