"""DDPG's updates, against the same mathematics in float64 NumPy."""

import copy

import numpy as np
import pytest

from irl_lib.algos.rl.ddpg import DDPG
from irl_lib.nn.ops import TensorFlowOps
from irl_lib.nn.params import flatten, under_prefix
from irl_lib.policies.deterministic import DeterministicMLPPolicy, GatedDeterministicMLPPolicy
from irl_lib.samplers.paths import concatenate
from irl_lib.state import restore, snapshot
from tests.off_policy_toys import Lopsided, Recording, small_ddpg
from tests.toys import Point, jacobian, scramble, sized


def shaped(vector, like):
    ends = np.cumsum([like[name].size for name in sorted(like)])
    return {name: part.reshape(like[name].shape) for name, part in zip(sorted(like), np.split(vector, ends[:-1]))}


def act(params, observations):
    hidden = np.tanh(observations @ params["policy/0/kernel"] + params["policy/0/bias"])
    return np.tanh(hidden @ params["policy/out/kernel"] + params["policy/out/bias"])


def value(params, name, observations, actions, normed):
    x = np.hstack([observations, actions]) @ params[f"{name}/0/kernel"] + params[f"{name}/0/bias"]
    x = x / np.sqrt((x**2).mean(axis=1, keepdims=True) + 1e-5) if normed else x
    return (np.maximum(x, 0) @ params[f"{name}/out/kernel"] + params[f"{name}/out/bias"])[:, 0]


class Reference:
    """One network with Adam and a target, whose gradients are finite differences."""

    def __init__(self, params, rate, decay, clip):
        self.like, self.rate, self.decay, self.clip = params, rate, decay, clip or np.inf
        self.theta = self.target = flatten(params).astype(float)
        self.m = self.v = self.t = 0

    def l2(self, params):
        return self.decay / 2 * sum((array**2).sum() for name, array in params.items() if "kernel" in name)

    def step(self, loss):
        gradient = jacobian(lambda x: loss(shaped(x, self.like)) + self.l2(shaped(x, self.like)), self.theta, 1e-7)
        gradient = np.clip(gradient, -self.clip, self.clip)
        self.t, self.m, self.v = self.t + 1, 0.9 * self.m + 0.1 * gradient, 0.999 * self.v + 0.001 * gradient**2
        step = self.m / (1 - 0.9**self.t) / (np.sqrt(self.v / (1 - 0.999**self.t)) + 1e-8)
        self.theta = self.theta - self.rate * step


def reference_update(qf, policy, batch, names, normed, log):
    s, a, following = batch["observations"], batch["actions"], batch["next/observations"]
    next_actions = np.clip(act(shaped(policy.target, policy.like), following) + batch["target_noise"], -1, 1)
    ahead = np.min([value(shaped(qf.target, qf.like), name, following, next_actions, normed) for name in names], axis=0)
    y = batch["rewards"] + batch["discounts"] * ahead

    def squares(params):
        return sum(np.mean(batch["weights"] * (value(params, name, s, a, normed) - y) ** 2) for name in names)

    def surrogate(params):
        return -value(shaped(qf.theta, qf.like), "q1", s, act(params, s), normed).mean()

    params = shaped(qf.theta, qf.like)
    q = value(params, "q1", s, a, normed)
    log += [("Q", q), ("AbsQ", abs(q)), ("Y", y), ("AbsY", abs(y)), ("AbsQYDiff", abs(q - y))]
    log += [("QLoss", squares(params) / len(names)), ("QL2Loss", qf.l2(params))]
    qf.step(squares)
    for _ in range(batch["policy_steps"]):
        params = shaped(policy.theta, policy.like)
        log += [("PolicySurr", surrogate(params)), ("PolicyL2Loss", policy.l2(params))]
        policy.step(surrogate)
    for net in (qf, policy):
        net.target = net.target + batch["tau"] * (net.theta - net.target)
    return q - y


TD3 = dict(twin_critics=True, qf_layer_norm=True, policy_updates_ratio=0.5, soft_target_tau=0.2, target_policy_noise=1)
SOURCE = dict(
    twin_critics=False,
    qf_layer_norm=False,
    policy_updates_ratio=1.5,
    soft_target=False,
    target_network_update_freq=4,
    qf_weight_decay=0.3,
    policy_weight_decay=0.02,
    gradient_clip=0.05,
    prioritized_replay=True,
)


@pytest.mark.parametrize(
    "settings", [TD3, {**SOURCE, "compile": False}, {**SOURCE, "xla": True}], ids=["td3", "uncompiled", "xla"]
)
def test_updates_and_logged_values_match_a_reference(settings):
    policy = DeterministicMLPPolicy(hidden_sizes=(3,), activation="tanh")
    rates = dict(qf_learning_rate=0.02, policy_learning_rate=0.01)
    # Rounds of 6, 6 and 3 steps, so that the last call is padded.
    sizes = dict(epoch_length=15, steps_per_round=6, min_pool_size=6, batch_size=6)
    model, calls = small_ddpg(lambda: Lopsided(wall=2), policy=policy, **rates, **sizes, **settings), []
    scramble(model.policy)
    qf = Reference(model.qf_params, 0.02, model.qf_weight_decay, model.gradient_clip)
    actor = Reference(model.policy.params, 0.01, model.policy_weight_decay, model.gradient_clip)
    run = model._adam.run

    def spy(params, batches, plan, constants):
        result = run(params, batches, plan, constants)
        calls.append({**batches, **plan, "errors": result[1]})
        return result

    model._adam.run = spy
    model.step()
    given, log = {name: concatenate(calls, name) for name in calls[0]}, []
    assert len(given["tau"]) == 15 and not given["discounts"].all()
    for index in range(15):
        batch = {name: values[index] for name, values in given.items()}
        errors = reference_update(qf, actor, batch, ["q1", "q2"][: 1 + model.twin_critics], model.qf_layer_norm, log)
        np.testing.assert_allclose(batch["errors"], errors, atol=1e-3)
    for role, net, params in (("qf", qf, model.qf_params), ("policy", actor, model.policy.params)):
        np.testing.assert_allclose(flatten(params), net.theta, atol=2e-4)
        np.testing.assert_allclose(flatten(under_prefix("target", model._adam.state[role])), net.target, atol=2e-4)
    means = {f"Average{name}": np.mean([entry for key, entry in log if key == name]) for name in dict(log)}
    assert {name: model.history[0][name] for name in means} == pytest.approx(means, abs=1e-3)
    states, actions = np.float32([[0.5, -1]]), np.float32([[3, -0.5]])
    expected = value(model.qf_params, "q1", model.policy.ob_rms(states), [[0.5, 0]], model.qf_layer_norm)
    np.testing.assert_allclose(model.q_values(states, actions), expected, rtol=1e-4)


class Hooked(DDPG):
    """Pulls the policy's output bias to 1. Either loss turns NaN once `poison` names it."""

    poison = None

    def make_batch(self, rows):
        poisons = {role: np.where(self.poison == role, np.nan, 0 * rows["rewards"]) for role in ("critic", "actor")}
        return {**super().make_batch(rows), **poisons}

    def loss(self, params, batch):
        loss, stats = super().loss(params, batch)
        pull = TensorFlowOps().sum((params["policy/out/bias"] - 1) ** 2) * (1 + batch["actor"][0])
        return loss + 100 * pull, {**stats, "Pull": pull, "Bias": params["policy/out/bias"]}

    def qf_loss(self, params, batch):
        loss, stats = super().qf_loss(params, batch)
        return loss * (1 + batch["critic"][0]), stats


@pytest.fixture(scope="module")
def hooked():
    return small_ddpg(cls=Hooked, policy_learning_rate=0.05, gradient_clip=50).learn(160, progress=False)


def test_a_subclass_changes_the_loss_and_logs_more(hooked):
    first, last = hooked.history[0], hooked.history[-1]
    assert last["Pull"] < 0.05 < first["Pull"] and last["Bias_1"] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("poison, culprit", [("critic", "Hooked.qf_loss"), ("actor", "Hooked.loss")])
def test_a_nan_is_rejected_and_blamed_on_its_loss(hooked, poison, culprit):
    hooked.poison, before = poison, copy.deepcopy([hooked.policy.params, hooked.qf_params, hooked._adam.state])
    with pytest.raises(FloatingPointError, match=culprit):
        hooked.step()
    np.testing.assert_equal([hooked.policy.params, hooked.qf_params, hooked._adam.state], before)


class Countdown(Point):
    """Pays 1 a step and ends in a terminal state after `limit` steps. The observation tells the time."""

    def reset(self, seed=None, options=None):
        self.t = 0
        return np.float32([-1, 1]), {}

    def step(self, action):
        self.t += 1
        return np.float32([self.t - 1, 1]), 1.0, self.t == self.limit, False, {}


def critic_outputs(critic):
    states = np.float32([[-1, 1], [0, 1], [1, 1]])
    return value(critic.params, "q", states, np.zeros((3, 2)), normed=True)


LOGGED = dict(discount=0.5, qf_learning_rate=0.03, qf_hidden_sizes=(16,), uniform_warmup=False, es_sigma=0)


def test_the_second_q_learns_each_episodes_own_discounted_returns():
    model = small_ddpg(lambda: Countdown(3), Recording, dual_asynchronous_q=True, scale_reward=2, **LOGGED)
    row = model.learn(600, progress=False).history[-1]
    np.testing.assert_allclose(critic_outputs(model.monte_carlo_critic), [3.5, 3, 2], atol=0.03)
    assert row["AverageQ2Loss"] < 1e-3 and row["AverageAbsQ2"] == row["AverageQ2"] == pytest.approx(8.5 / 3, abs=0.03)


@pytest.mark.parametrize("horizon, chances", [(10, [0.25, 0.5, 1]), (3, [0, 0, 0])])
def test_the_failure_critic_learns_the_discounted_chance_of_ending_before_the_limit(horizon, chances):
    model = small_ddpg(lambda: Countdown(3), Recording, termination=True, max_path_length=horizon, **LOGGED)
    row = model.learn(400, progress=False).history[-1]
    np.testing.assert_allclose(1 / (1 + np.exp(-critic_outputs(model.failure_critic))), chances, atol=0.03)
    assert row["TerminationVal"] == pytest.approx(np.mean(chances), abs=0.06)


def test_a_checkpoint_with_every_option_on_gives_the_same_next_epoch():
    names = ("prioritized_replay", "average_on_policy_updates", "dual_asynchronous_q", "termination", "twin_critics")
    model, fresh = (small_ddpg(n_updates_per_sample=0.33, eval_samples=1, **dict.fromkeys(names, True)) for _ in "ab")
    model.learn(80, progress=False)
    restore(fresh, copy.deepcopy(snapshot(model)))
    for pool in (model.samplers, model._evaluator):
        pool.close()
    for each in (model, fresh):
        each.step()
    np.testing.assert_equal(snapshot(fresh), snapshot(model))
    assert fresh.history[-1]["AverageQ2Loss"] > 0 and fresh.history[-1]["TerminationVal"] > 0


def test_a_gated_policy_mixes_its_options_bounded_actions():
    spaces = small_ddpg(Lopsided).spaces
    policy = scramble(sized(GatedDeterministicMLPPolicy(hidden_sizes=(), use_ob_rms=False), spaces), 2)
    state, params = np.float32([0.3, -0.2]), policy.params
    options = [np.tanh(state @ params[f"option{k}/out/kernel"] + params[f"option{k}/out/bias"]) for k in range(2)]
    action, info = policy.act(state)
    np.testing.assert_allclose(action, info["gate_dist"] @ (np.array(options) * [2, 0.5] + [2, -0.5]), atol=1e-5)
    np.testing.assert_equal(action, policy.act(state, deterministic=True)[0])


def test_a_gated_policy_trains_its_own_gate_and_new_options_but_not_frozen_ones():
    policy = GatedDeterministicMLPPolicy(hidden_sizes=(4,), gate_hidden_sizes=(3,), use_shared_layer=False)
    model = small_ddpg(policy=policy, policy_weight_decay=0.01)
    model.step()
    model.rebuild_net(1, stop_old_option_gradients=True)
    before = dict(policy.params)
    model.step()
    moved = {name.split("/")[0] for name in before if (policy.params[name] != before[name]).any()}
    assert moved == {"gate", "option2"} and "MeanGateDist_2" in model.history[-1] and model.trained_policy is policy
