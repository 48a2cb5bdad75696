import numpy as np
import pytest

from irl_lib.algos import A3C, ACKTR, PPO, TRPO
from irl_lib.algos.rl.memory import Windows
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.params import gradients
from irl_lib.policies import GaussianMLPPolicy, LinearVF, LSTMPolicy, StackedGaussianMLPPolicy
from irl_lib.samplers.paths import concatenate
from tests.toys import SMALL, Point, Recall, sample, scramble

LEARNERS = {
    TRPO: dict(value_function=LinearVF, window_length=3, max_kl=0.05),
    PPO: dict(value_function=LinearVF, window_length=3, optim_batchsize=60, learning_rate=0.01),
    A3C: dict(n_steps=3, n_actors=1, learning_rate=0.01, lr_decay_share=0),
}


def with_lstm(learner, env=Recall):
    settings = {name: value() if name == "value_function" else value for name, value in LEARNERS[learner].items()}
    policy = LSTMPolicy(hidden_sizes=(), n_lstm=8, use_ob_rms=False)
    return learner(env, policy, timesteps_per_batch=200, n_envs=10, workers=0, **settings)


@pytest.mark.parametrize("learner", LEARNERS)
def test_an_lstm_learns_to_remember(learner):
    with with_lstm(learner) as model:
        assert model.learn(4000, progress=False).evaluate(40)["mean_return"] == 1
        assert model.step(model.step()[1], train_steps=2)[0] == len(model.history)


def test_a_minibatchs_gradient_reaches_the_weights_that_only_an_earlier_step_used():
    with with_lstm(PPO) as model:
        paths = sample(model, 90)
    for path in paths:
        path["advantage"] = path["rewards"]
    batch = Windows(model.make_batch(paths)).take(slice(0, None, 2))
    # Only the answer counts, and the sign was shown two steps before it.
    batch["advantage"] = batch["advantage"] * batch["observations"][:, 1]
    slopes = GraphFunction(lambda params, batch: gradients(model.loss(params, {**batch, "clip_range": 9})[0], params))
    assert abs(slopes(model.policy.params, batch)["lstm/kernel"][0]).max() > 1e-6


def test_a_minibatch_is_whole_windows_that_replay_what_was_sampled():
    with with_lstm(PPO, Point) as model:
        scramble(model.policy)
        paths = sample(model, 200)
    model.add_advantages(paths)
    arrays, indices = model.minibatches(model.make_batch(paths), rows=20, epochs=2)
    assert indices["actions"].shape == (22, 18) and set(indices["actions"][:11].ravel()) == set(range(198))
    replayed = model.policy.evaluate_inputs({name: arrays[name][indices[name][3]] for name in arrays})
    sampled = concatenate([path["info"] for path in paths], "action_dist_mu")[indices["actions"][3]]
    np.testing.assert_allclose(replayed["action_dist_mu"], sampled, atol=1e-4)


class CountsSteps(GaussianMLPPolicy):
    memory_size = 1

    def step(self, observations, memory, noise):
        actions, info, _ = super().step(observations, memory, noise)
        return actions, info, memory + 1


@pytest.mark.parametrize("policy", [CountsSteps, StackedGaussianMLPPolicy])
@pytest.mark.parametrize("learner", [*LEARNERS, ACKTR])
def test_other_kinds_of_memory_train_too(learner, policy):
    with learner(Point, policy(hidden_sizes=()), *([] if learner is A3C else [LinearVF()]), **SMALL) as model:
        before = model.policy.params["policy/out/kernel"]
        model.step()
    assert (model.policy.params["policy/out/kernel"] != before).all()
