import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from gymnasium.utils.env_checker import check_env
from scipy.special import softmax

from irl_lib import LearnedRewardWrapper, UsageError, load_reward
from irl_lib.algos import AIRL, GAIL, BayesianGAIL, Curiosity, OptionGAN
from irl_lib.demos import record_rollouts
from irl_lib.discriminators import MLPDiscriminator
from irl_lib.envs.spaces import Space, Spaces
from irl_lib.runs.learned_reward import LearnedReward
from tests.toys import ROOT, Point, point_experts, run_script, sized, small_trpo

OLD_RUN = ROOT / "tests" / "runs" / "format-1"
STATES, ACTIONS, NEXT = np.random.default_rng(0).uniform(-1, 1, (3, 5, 2))
FINISHERS = [{**path, "terminated": True, "truncated": False} for path in point_experts()]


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
        from irl_lib import load_reward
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
        ((STATES, ACTIONS.T, NEXT), "for each of the 5"),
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
    model = GAIL(Point, FINISHERS, gamma=0.8, max_pathlength=100)
    model.absorbing._learner_share = 0.5
    model.save(tmp_path)
    before, after, paid = last_step(load_reward(tmp_path))
    odds = np.exp(model.discriminator.get_logits(before, None, after)[0])
    # The expert is absorbed for 80 of 100 steps: odds of 4 against the learner's 1.
    assert paid == pytest.approx(np.log1p(odds) + 0.8 / 0.2 * np.log1p(4 * odds), rel=1e-5)
    assert last_step(load_reward(tmp_path / "discriminator.npz"))[2] == paid
    assert last_step(load_reward(tmp_path), ending=False)[2] == pytest.approx(np.log1p(odds), rel=1e-5)


def test_airls_result_is_r_of_the_state_with_the_potential_left_at_the_end(tmp_path):
    model = AIRL(Point, point_experts(), gamma=0.8, inputs="state", discriminator=dict(hidden_sizes=()))
    model.save(tmp_path)
    r, h = (model.discriminator.params[f"{name}/out/kernel"][:, 0] for name in ("reward", "potential"))
    np.testing.assert_allclose(load_reward(tmp_path)(STATES), STATES @ r, atol=1e-6)
    before, after, paid = last_step(load_reward(tmp_path))
    assert paid == pytest.approx(before @ r + 0.8 * after @ h, abs=1e-6)


def test_airl_also_pays_for_finishing_where_the_expert_finishes(tmp_path):
    model = AIRL(Point, FINISHERS, gamma=0.8, max_pathlength=100, inputs="state", discriminator=dict(hidden_sizes=()))
    model.absorbing._learner_share = 0.5
    model.save(tmp_path)
    r, h = (model.discriminator.params[f"{name}/out/kernel"][:, 0] for name in ("reward", "potential"))
    absorbed = np.log(4) + STATES @ r + 0.8 * NEXT @ h - STATES @ h
    expected = 0.8 * NEXT @ h + 0.8 / 0.2 * absorbed
    np.testing.assert_allclose(load_reward(tmp_path).ending(STATES, next_observation=NEXT), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize("method", [GAIL, OptionGAN, BayesianGAIL, AIRL, Curiosity])
def test_each_methods_reward_makes_an_environment_that_gymnasium_accepts_and_can_make_again(method, name, tmp_path):
    actions = gymnasium.make(name).action_space
    actions.seed(0)
    experts = [] if method is Curiosity else [record_rollouts(name, lambda _: actions.sample(), 2)]
    method(name, *experts).save(tmp_path)
    env, action = load_reward(tmp_path).wrap(gymnasium.make(name)), actions.sample()
    check_env(env, skip_render_check=True)
    for each in (env, gymnasium.make(env.spec)):
        before = each.reset(seed=1)[0]
        after, paid, *_ = each.step(action)
        assert paid == load_reward(tmp_path)(before, action, after)


def test_a_vector_environment_pays_each_copy_for_its_own_step():
    def make(true_reward):
        return lambda: LearnedRewardWrapper(gymnasium.wrappers.TransformReward(Point(), lambda _: true_reward), OLD_RUN)

    envs = gymnasium.vector.SyncVectorEnv([make(0), make(0.5)])
    before = envs.reset(seed=0)[0]
    after, paid, _, _, info = envs.step(np.float32(ACTIONS[:2]))
    np.testing.assert_allclose(paid, load_reward(OLD_RUN)(before, None, after), rtol=1e-5)
    assert info["true_reward"].tolist() == [0, 0.5]
    with pytest.raises(UsageError, match=r"Wrap one environment|observation space"):
        LearnedRewardWrapper(envs, OLD_RUN)
