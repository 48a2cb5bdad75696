import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from scipy.special import softmax

from irl_lib import UsageError
from irl_lib.algos.methods import AIRL, GAIL, BayesianGAIL
from irl_lib.discriminators import MLPDiscriminator
from irl_lib.envs.spaces import Space, Spaces
from irl_lib.results.learned_reward import LearnedReward, LearnedRewardWrapper, load_reward
from tests.toys import ROOT, Point, point_experts, run_script, sized, small_trpo

OLD_RUN = ROOT / "tests" / "runs" / "format-1"
STATES, ACTIONS, NEXT = np.random.default_rng(0).uniform(-1, 1, (3, 5, 2))


def test_an_old_runs_reward_options_and_gate_are_those_of_its_file():
    with np.load(OLD_RUN / "discriminator.npz") as file:
        saved = dict(file)

    def layer(name, x):
        return x @ saved[f"params/{name}/kernel"] + saved[f"params/{name}/bias"]

    inputs = np.clip((np.hstack([STATES, NEXT]) - saved["filter/mean"]) / np.sqrt(saved["filter/var"]), -10, 10)
    logits = np.hstack([layer(f"option{k}/out", np.tanh(layer("trunk/0", inputs))) for k in range(2)])
    gate = softmax(layer("gate/out", np.tanh(layer("gate/0", inputs[:, :2]))), axis=1)
    reward = load_reward(OLD_RUN)
    expected = np.log1p(np.exp((gate * logits).sum(axis=1)))
    np.testing.assert_allclose(reward(STATES, ACTIONS, NEXT), expected, rtol=1e-4)
    np.testing.assert_allclose(reward.options(STATES, None, NEXT), [np.log1p(np.exp(logits)), gate], rtol=1e-4)
    one = reward(list(STATES[3]), next_observation=NEXT[3])
    assert isinstance(one, float) and one == pytest.approx(expected[3], rel=1e-4)
    np.testing.assert_allclose(reward.options(STATES[3], None, NEXT[3]).weights, gate[3], rtol=1e-4)
    assert reward.ending(STATES[3], None, NEXT[3]) == 0


def test_loading_and_scoring_never_import_tensorflow(tmp_path):
    model = BayesianGAIL(Point, point_experts())
    model.save(tmp_path / "run")
    script = """
        import sys
        from irl_lib.results.learned_reward import load_reward
        reward = load_reward("run")
        print(reward([0.5, 0], [1, 0]), reward.uncertainty([0.5, 0], [1, 0]))
        assert "tensorflow" not in sys.modules
    """
    expected = [
        score([0.5, 0], [1, 0]) for score in (model.discriminator.get_reward, model.discriminator.get_uncertainty)
    ]
    np.testing.assert_allclose(np.float64(run_script(script, tmp_path).stdout.split()), np.ravel(expected))


def test_nested_and_discrete_values_are_taken_as_the_environment_gives_them():
    observations = Dict(cell=Discrete(3), pair=Tuple([Box(0, 9, (1, 2)), Discrete(2)]))
    spaces = Spaces(Space.of(observations), Space.of(Discrete(2, start=5)), 10)
    discriminator = sized(MLPDiscriminator(inputs="state_action"), spaces)
    reward, expected = LearnedReward(discriminator), discriminator.get_reward([[0, 0, 1, 4, 5, 1, 0]] * 2, [6, 5])
    one = {"cell": 2, "pair": (np.array([[4, 5]]), 0)}
    assert reward(one, 6) == pytest.approx(expected[0], rel=1e-5)
    np.testing.assert_allclose(reward([one, one], [6, 5]), expected)
    np.testing.assert_allclose(reward({"cell": [2, 2], "pair": ([[[4, 5]]] * 2, [0, 0])}, [6, 5]), expected)
    for observation, action in ((one, 7), (one, 5.5), ({**one, "cell": 3}, 6), ({"cell": 2}, 6), (np.zeros(7), 6)):
        with pytest.raises(UsageError, match="neither one value"):
            reward(observation, action)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ((STATES,), "next_observations, so pass"),
        ((STATES, None, NEXT[:2]), "5 observations, but 2"),
        ((np.zeros((2, 3)), None, NEXT[:2]), r"the shape is \(2, 3\)"),
        ((STATES, ACTIONS[:2], NEXT), "for each of the 5"),
        ((STATES * np.nan, None, NEXT), "NaN"),
    ],
)
def test_transitions_that_do_not_fit_are_refused(arguments, advice):
    with pytest.raises(UsageError, match=advice):
        load_reward(OLD_RUN)(*arguments)


def test_what_a_run_does_not_have_is_refused_with_advice(tmp_path):
    small_trpo().save(tmp_path)
    with pytest.raises(UsageError, match="has learned no reward"):
        load_reward(tmp_path)
    with pytest.raises(UsageError, match="bgail"):
        load_reward(OLD_RUN).uncertainty(STATES, None, NEXT)
    with pytest.raises(UsageError, match="optiongan"):
        LearnedReward(sized(MLPDiscriminator())).options(STATES, None, NEXT)
    with pytest.raises(UsageError, match="observation space"):
        load_reward(OLD_RUN).wrap(gymnasium.make("CartPole-v1"))


def test_the_wrapper_replaces_the_reward_and_keeps_the_environments_own():
    env, reward = pickle.loads(pickle.dumps(LearnedRewardWrapper(Point(), OLD_RUN))), load_reward(OLD_RUN)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(np.float32([1, 0]))
    before = env.reset(seed=0)[0].copy()
    for _ in range(2):
        after, paid, _, _, info = env.step(np.float32([1, 0]))
        assert paid == reward(before, None, after) != reward(after, None, after)
        assert info["true_reward"] == pytest.approx(-after @ after)
        before = after.copy()


def last_step(reward, **options):
    env = reward.wrap(Point(wall=0), **options)
    before = env.reset(seed=0)[0].copy()
    after, paid, terminated, _, _ = env.step(np.float32([1, 0]))
    assert terminated
    return before, after, paid


def test_where_the_expert_finishes_a_terminal_step_also_earns_the_absorbing_states_value(tmp_path):
    finishers = [{**path, "terminated": True, "truncated": False} for path in point_experts()]
    model = GAIL(Point, finishers, gamma=0.8, max_pathlength=100)
    model.absorbing._learner_share = 0.5
    model.save(tmp_path)
    before, after, paid = last_step(load_reward(tmp_path))
    odds = np.exp(model.discriminator.get_logits(before, None, after)[0])
    # The expert is absorbed for 80 of 100 steps: odds of 4 against the learner's 1.
    assert paid == pytest.approx(np.log1p(odds) + 0.8 / 0.2 * np.log1p(4 * odds), rel=1e-5)
    assert last_step(load_reward(tmp_path), ending=False)[2] == pytest.approx(np.log1p(odds), rel=1e-5)


def test_airls_result_is_r_of_the_state_with_the_potential_left_at_the_end(tmp_path):
    model = AIRL(Point, point_experts(), gamma=0.8, inputs="state", discriminator=dict(hidden_sizes=()))
    model.save(tmp_path)
    r, h = (model.discriminator.params[f"{name}/out/kernel"][:, 0] for name in ("reward", "potential"))
    np.testing.assert_allclose(load_reward(tmp_path)(STATES), STATES @ r, atol=1e-6)
    before, after, paid = last_step(load_reward(tmp_path))
    assert paid == pytest.approx(before @ r + 0.8 * after @ h, abs=1e-6)
