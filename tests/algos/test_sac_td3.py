"""SAC and TD3, and what the off-policy base does for them and for a learner of one's own."""

import ast
import copy
import importlib
import inspect

import numpy as np
import pytest
from gymnasium import spaces

from irl_lib import UsageError, load
from irl_lib.algos import DDPG, GAIL, SAC, TD3, OffPolicyAlgorithm, OptionGAN
from irl_lib.nn import TensorFlowOps, under_prefix
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.ops import NUMPY
from irl_lib.nn.params import flatten, with_prefix
from irl_lib.optim.actor_critic import AlternatingAdam
from irl_lib.policies import CategoricalMLPPolicy, GaussianMLPPolicy
from irl_lib.samplers.paths import concatenate
from irl_lib.settings import positive
from tests.off_policy_toys import TINY, Lopsided, Steps, recording, stored
from tests.toys import Point, point_experts, same_future, scramble


@pytest.mark.parametrize("learner", [SAC, TD3])
def test_it_imports_only_exported_names(learner):
    for node in ast.walk(ast.parse(inspect.getsource(inspect.getmodule(learner)))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("irl_lib"):
            package = importlib.import_module(".".join(node.module.split(".")[:2]))
            assert {alias.name for alias in node.names} <= set(package.__all__)
        assert not (isinstance(node, ast.Attribute) and node.attr.startswith("_"))


def one_batch(model):
    """A recorded batch with scrambled networks, whose targets differ from them."""
    model.step()
    scramble(model.policy, 0.1)
    batch = {name: values[0] for name, values in model.calls[-1].items() if np.ndim(values) > 1}
    rng, sets = np.random.default_rng(0), {**model.weights, "policy": model.policy.params}
    for name, params in sets.items():
        for prefix in (name, f"target_{name}"):
            moved = {key: np.float32(value + 0.1 * rng.normal(size=value.shape)) for key, value in params.items()}
            batch.update(with_prefix(prefix, moved))
    return batch


def losses_of(batch, **losses):
    def build(batch):
        return {name: loss(under_prefix(name, batch), batch)[0] for name, loss in losses.items()}

    return GraphFunction(build)(batch)


def critics(model, batch, prefix, observations, actions):
    return np.array(
        [model.qf(NUMPY, under_prefix(prefix, batch), name, observations, actions) for name in ("q1", "q2")]
    )


def squares(model, batch, ahead):
    y = batch["rewards"] + batch["discounts"] * ahead
    return ((critics(model, batch, "qf", batch["observations"], batch["actions"]) - y) ** 2).mean(axis=1).sum()


@pytest.mark.parametrize("env", [Lopsided, Steps])
def test_sacs_losses_are_the_papers(env):
    model = recording(SAC)(env, **TINY, initial_temperature=0.7)
    batch = one_batch(model)
    alpha = 0.7 * np.exp(batch["temperature/log_factor"])

    def soft(prefix, part):
        observations = batch[f"{part}observations"]
        dist = model.policy.forward(NUMPY, under_prefix("policy", batch), {"observations": observations})
        if env is Steps:
            chances = NUMPY.softmax(dist["action_dist_logits"])
            each = np.stack([critics(model, batch, prefix, observations, action) for action in np.eye(3)], -1)
            values, entropy = (each * chances).sum(axis=-1), -(chances * np.log(chances)).sum(axis=1)
        else:
            noise, log_std = batch[f"{part}noise"].astype(float), dist["action_dist_raw_logstd"]
            actions = np.tanh(dist["action_dist_raw_mu"] + np.exp(log_std) * noise)
            values = critics(model, batch, prefix, observations, actions)
            entropy = (noise**2 / 2 + log_std + np.log(2 * np.pi) / 2 + np.log(1 - actions**2)).sum(axis=1)
        return values.min(axis=0) + alpha * entropy, entropy.mean()

    values, entropy = soft("qf", "")
    expected = {
        "qf": squares(model, batch, soft("target_qf", "next/")[0]),
        "policy": -values.mean(),
        "temperature": batch["temperature/log_factor"] * (entropy - (0.3 * np.log(3) if env is Steps else -2)),
    }
    found = losses_of(batch, qf=model.qf_loss, policy=model.loss, temperature=model.temperature_loss)
    assert found == pytest.approx(expected, rel=1e-3)


def test_td3s_losses_are_the_papers_and_its_targets_move_only_with_the_policy():
    model = recording(TD3)(Lopsided, **TINY, target_policy_noise=1.0, tau=0.3)
    batch = one_batch(model)

    def act(prefix, observations):
        dist = model.policy.forward(NUMPY, under_prefix(prefix, batch), {"observations": observations})
        return (dist["action_dist_mu"] - [2, -0.5]) / [2, 0.5]

    states, following = batch["observations"], batch["next/observations"]
    noisy = np.clip(act("target_policy", following) + batch["target_noise"], -1, 1)
    expected = {
        "qf": squares(model, batch, critics(model, batch, "target_qf", following, noisy).min(axis=0)),
        "policy": -critics(model, batch, "qf", states, act("policy", states))[0].mean(),
    }
    assert losses_of(batch, qf=model.qf_loss, policy=model.loss) == pytest.approx(expected, rel=1e-3)
    assert model.given("policy_steps").tolist() == [1, 0] * 15 and model.given("tau").tolist() == [0.3, 0] * 15
    assert np.abs(model.given("target_noise")).max() == 0.5


def test_each_loss_sees_the_earlier_steps_and_no_gradient_passes_back_through_them():
    seen = {}

    def follower(params, batch):
        return (params["x"] - batch["leader/x"]) ** 2, {}

    def leader(params, batch):
        seen.update(batch)
        # The follower has just stepped towards the leader. Through that step, the slope would not be 3.
        return 3 * params["x"] + 1e6 * batch["follower/x"], {"Follower": batch["follower/x"]}

    adam = AlternatingAdam({"follower": follower, "leader": leader}, ["leader"], size=2)
    params = {"follower": {"x": np.float32(0)}, "leader": {"x": np.float32(1e-8)}}
    constants = {"follower_learning_rate": 1.0, "leader_learning_rate": 0.5, "gradient_clip": np.inf}
    params, errors, sums = adam.run(params, {"rows": np.zeros((1, 1))}, {"tau": np.array([0.1])}, constants)
    assert sums["leader"]["Follower"] == params["follower"]["x"] == pytest.approx(2 / 3, rel=1e-3) and errors is None
    assert [adam.state["leader"][name] for name in ("m/x", "target/x")] == pytest.approx([0.3, -0.05], rel=1e-3)
    assert "target_leader/x" in seen and "target_follower/x" not in seen


def test_sac_learns_with_discrete_actions_and_tunes_the_entropy_to_its_target():
    rates = dict(qf_learning_rate=0.01, policy_learning_rate=0.01, temperature_learning_rate=0.02, tau=0.1, gamma=0.8)
    sizes = dict(TINY, qf_hidden_sizes=32, batch_size=32, epoch_length=200, steps_per_round=50)
    with SAC(Steps, CategoricalMLPPolicy(hidden_sizes=16), **rates, **sizes, target_entropy=0.5) as model:
        model.learn(1000, progress=False)
        actions = [model.policy.act(np.float32([x, 0]), deterministic=True)[0] for x in (-0.7, 0.7)]
        assert actions == [1, -1] and model.history[-1]["AverageEntropy"] == pytest.approx(0.5, abs=0.1)
        assert np.diff(model.q_values(np.float32([[0.7, 0]] * 3), [-1, 0, 1])).max() < 0


def test_a_stochastic_policy_explores_uniformly_and_then_with_its_own_noise():
    model = recording(SAC)(Lopsided, **{**TINY, "min_pool_size": 400, "epoch_length": 800, "steps_per_round": 400})
    model.policy.set_noise(0.05)
    actions = concatenate(model.step()[1], "actions")
    np.testing.assert_allclose(actions[:400].std(axis=0), np.array([4, 1]) / 12**0.5, rtol=0.1)
    np.testing.assert_allclose(actions[400:].std(axis=0), [0.1, 0.025], rtol=0.15)
    model = recording(SAC)(Steps, **{**TINY, "min_pool_size": 300, "epoch_length": 600, "steps_per_round": 300})
    model.policy.params["policy/out/bias"][2] = 20
    model.step()
    actions = stored(model.pools[0])["actions"]
    assert np.bincount(actions[:300] + 1).min() > 75 and (actions[300:] == 1).all()


class Unbounded(Point):
    action_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)


class Switches(Point):
    action_space = spaces.MultiDiscrete([2, 3])

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        return self.x, float(action[1] - action[0]), False, self.t == self.limit, {}


def test_sac_also_serves_actions_with_several_choices_or_no_bounds():
    model = SAC(Switches, **TINY, policy_learning_rate=0.01, qf_learning_rate=0.03, gamma=0).learn(160, progress=False)
    assert model.evaluate(2)["mean_return"] == 40
    model = SAC(Unbounded, **TINY)
    assert type(model.policy) is GaussianMLPPolicy and np.isfinite(
        model.learn(40, progress=False).history[0]["AverageQ"]
    )


def test_training_may_start_before_the_pool_holds_a_batch():
    model = recording(SAC)(Point, learning_starts=100, batch_size=256, epoch_length=100, eval_samples=0, ent_coef=0.3)
    model.step()
    assert model.given("rewards").shape == (50, 256) and model.temperature == 0.3


@pytest.mark.parametrize(
    "settings, message",
    [
        *[({name: value}, "needs a deterministic policy") for name, value in (("es", "ou"), ("es_sigma", 0.3))],
        ({"average_on_policy_updates": True}, "needs a deterministic policy"),
        ({"target_policy_noise": 0.3}, "Unknown SAC setting"),
        ({"temperature": 0.2, "target_entropy": -3}, "needs temperature=None"),
    ],
)
def test_sac_refuses_what_it_would_ignore(settings, message):
    with pytest.raises(UsageError, match=message):
        SAC(Point, **settings)


class WithValues(OffPolicyAlgorithm):
    """The first SAC's three networks, with a state value that is a single number."""

    value_learning_rate: float = positive(0.1, doc="Adam's step size for the value.")
    policy_classes = (CategoricalMLPPolicy,)

    def build_learner(self):
        ops = TensorFlowOps()

        def soft(params, batch):
            actions, entropy = self.policy_actions(ops, params, batch)
            return ops.mean(self.critic_values(ops, under_prefix("qf", batch), batch, actions)[0] + entropy)

        def value_loss(params, batch):
            return (params["v"] - soft(under_prefix("policy", batch), batch)) ** 2, {"Value": params["v"]}

        self.add_critics(lambda params, batch: self.bellman_loss(params, batch, batch["target_value/v"]))
        self.add_weights("value", value_loss, {"v": np.zeros(())}, target=True)
        self.add_weights("policy", lambda params, batch: (-soft(params, batch), {}))


def test_a_learner_of_ones_own_imitates_saves_and_goes_on_with_no_further_code(tmp_path):
    experts = [{"observations": path["observations"]} for path in point_experts(2)]
    small = dict(hidden_sizes=3, gradient_penalty_weight=0)
    own = {f"algo.{name}": value for name, value in TINY.items()}
    model = GAIL(Steps, experts, algo="withvalues", discriminator=small, judge=False, prioritized_replay=True, **own)
    model.learn(40, progress=False).save(tmp_path)
    assert model.history[0]["Value"] > 0.1
    same_future(model, load(tmp_path, Steps))


def test_weights_without_a_step_size_are_refused():
    with pytest.raises(UsageError, match="Declare the setting other_learning_rate"):
        SAC(Point).add_weights("other", None, {"x": 0.0})


@pytest.mark.parametrize("learner", [DDPG, SAC, TD3])
def test_the_paper_preset_updates_after_every_step(learner):
    sizes = dict(min_pool_size=3, epoch_length=6, eval_samples=0)
    model = recording(learner)(Point, preset="paper", **sizes).learn(6, progress=False)
    assert [len(call["tau"]) for call in model.calls] == [1] * 4


@pytest.mark.parametrize("learner", [DDPG, SAC, TD3])
def test_a_warm_start_explores_with_the_clone_and_holds_it_for_whole_epochs(learner):
    own = {f"algo.{name}": value for name, value in TINY.items()}
    small = dict(hidden_sizes=3, gradient_penalty_weight=0, gate_hidden_sizes=3)
    cloning = dict(warm_start=True, warm_up_iterations=2, patience=1, clone_learning_rate=0.01, judge=False)
    parts = dict(algo=recording(learner), discriminator=small, policy=dict(hidden_sizes=8))
    model = OptionGAN(Point, point_experts(), **parts, **own, **cloning).learn(120, progress=False)
    rows = stored(model.algo.pools[0])
    assert np.abs(rows["actions"] - np.clip(-3 * rows["observations"], -1, 1))[:20].mean() < 0.2
    assert (model.algo.given("policy_learning_rate") > 0).tolist() == [False] * 8 + [True] * 3
    assert model.algo.given("qf_learning_rate").all()


def test_after_the_hold_a_fading_pull_keeps_the_clone_from_a_critic_that_disagrees():
    class Misled(TD3):
        def loss(self, params, batch):
            actions, _ = self.policy_actions(TensorFlowOps(), params, batch)
            return -50 - TensorFlowOps().mean(actions), {}

    model = Misled(Point, **TINY, policy_learning_rate=0.003, lr_decay_share=0)
    clone, states = copy.deepcopy(model.policy), np.float32([[0.3, -0.2], [-0.5, 0.4]])

    def drift(steps):
        model.learn(steps, progress=False)
        return np.abs(
            model.policy.dist_info(states)["action_dist_mu"] - clone.dist_info(states)["action_dist_mu"]
        ).max()

    model.policy.ob_rms = clone.ob_rms = None
    model.start_from_clone(hold=1, fade=8)
    assert drift(40) == 0
    np.testing.assert_allclose(
        flatten(under_prefix("target", model._adam.state["policy"])), flatten(clone.params), 1e-4
    )
    assert 0 < drift(120) < 0.1
    assert drift(320) > 0.8
