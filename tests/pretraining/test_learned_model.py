import numpy as np
import pytest

from irl_lib.algos.pretraining.exploring import Explorer
from irl_lib.algos.pretraining.forward_model import ForwardModel, stretches
from irl_lib.algos.pretraining.model_training import ModelTrainer, can_train_in_a_model
from irl_lib.demos import record_rollouts
from irl_lib.demos.checking.transitions import to_transitions
from irl_lib.envs.source import EnvSource
from irl_lib.nn.ops import NUMPY
from irl_lib.policies import CategoricalMLPPolicy, GaussianMLPPolicy
from irl_lib.samplers import evaluate_policy
from tests.toys import POINT, Point, sized

DEMOS = to_transitions(record_rollouts(Point, lambda x: -x, 20), POINT, need_actions=True, need_next=True)


@pytest.fixture(scope="module")
def learned():
    rng, env = np.random.default_rng(0), EnvSource(Point).make()
    explorer, model = Explorer(DEMOS, POINT.action, rng), ForwardModel(DEMOS, (32,), 496)
    explorer.remember([job(env) for job in explorer.jobs([None], 1000, None, 0.3)])
    model.learn(explorer, rng)
    return explorer, model


def test_a_stretch_counts_no_step_beyond_a_break_or_the_end():
    before, after = np.array([[0], [1], [5], [6]]), np.array([[1], [2], [6], [7]])
    assert stretches(before, after, np.array([0, 3]), 3)[1].tolist() == [[1, 1, 0], [1, 0, 0]]


def test_the_forward_model_predicts_the_experts_steps_from_random_ones(learned):
    model = learned[1]
    before, after = map(model.standard, (DEMOS.observations, DEMOS.next_observations))
    predicted = model.predict(NUMPY, model.params, before, DEMOS.actions)
    assert abs(predicted - after).mean() < 0.3 * abs(before - after).mean()


@pytest.mark.parametrize("use_ob_rms", [True, False])
def test_training_in_the_model_teaches_the_task_from_states(learned, use_ob_rms):
    explorer, model = learned
    policy = sized(GaussianMLPPolicy(hidden_sizes=(32,), use_ob_rms=use_ob_rms), POINT)
    if use_ob_rms:
        policy.ob_rms.freeze(DEMOS.observations)
    untrained = evaluate_policy(policy, Point)["mean_return"]
    ModelTrainer(DEMOS, model, explorer, None, 4, 496).train(policy, np.random.default_rng(0))
    assert evaluate_policy(policy, Point)["mean_return"] > untrained / 3


def test_it_is_not_for_choices_or_a_policy_that_prepares_its_own_inputs():
    class Squaring(GaussianMLPPolicy):
        def inputs(self, observations):
            return {"observations": observations**2}

    choices = POINT._replace(action=EnvSource("CartPole-v1").spaces.action)
    policies = sized(GaussianMLPPolicy(), POINT), sized(Squaring(), POINT), sized(CategoricalMLPPolicy(), choices)
    assert [can_train_in_a_model(policy, DEMOS) for policy in policies] == [True, False, False]
