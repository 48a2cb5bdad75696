"""Runs each row of the two tables of calls in docs/porting.md. A check names its rows by how they begin."""

import gymnasium
import numpy as np
import pytest

import irl_lib
from irl_lib import logger, nn, optim
from irl_lib.algos import (
    ACKTR,
    ALGOS,
    DDPG,
    GAIL,
    PPO,
    TRPO,
    AdversarialTrainer,
    OptionCritic,
    PolicyEstimator,
    ValueEstimator,
)
from irl_lib.demos import save_rollouts
from irl_lib.discriminators import (
    MLPDiscriminator,
    OptionatedMLPDiscriminator,
    TransitionClassifier,
    build_classifier,
    process_samples_with_reward_extractor,
)
from irl_lib.errors import UsageError
from irl_lib.nn.ops import NUMPY
from irl_lib.policies import (
    ActorCriticPolicy,
    GatedGaussianMLPPolicy,
    GaussianMLPPolicy,
    MLPValueFunction,
    Policy,
    build_shared_network,
)
from irl_lib.samplers import random_agent_ob_mean_std
from irl_lib.workers import LearnFromPathsTask
from tests.toys import ROOT, SMALL, Point, point_experts, sized, small_trpo

tf = nn.tensorflow()
LABELS = np.repeat([0, 1], 4)
STATES = np.random.default_rng(0).normal(size=(8, 2)).astype(np.float32)
CHECKS = {}


def rows_of_the_page():
    page = (ROOT / "docs" / "porting.md").read_text(encoding="utf-8")
    tables = page[page.index("## Calls that work") : page.index("## The logger")]
    cells = [line.split(" | ")[0][2:].replace("`", "") for line in tables.splitlines() if line.startswith("| ")]
    return [cell for cell in cells if cell not in ("Call", "In the sources")]


def runs(*beginnings):
    def register(test):
        CHECKS.update(dict.fromkeys(beginnings, test))
        return test

    return register


def test_every_row_has_a_check_and_every_check_a_row():
    rows = rows_of_the_page()
    assert [row for row in rows if not row.startswith(tuple(CHECKS))] == []
    assert [start for start in CHECKS if sum(row.startswith(start) for row in rows) != 1] == []


@pytest.fixture(scope="module")
def algo():
    with small_trpo(policy=GatedGaussianMLPPolicy(hidden_sizes=4, gate_hidden_sizes=3), whole_episodes=True) as made:
        yield made


@runs("algo.learner_tasks", "LearnerResult.policy")
def test_the_queues_update_the_policy_and_answer_with_named_arrays(algo):
    before = algo.get_param_values()
    algo.learner_tasks.put(LearnFromPathsTask(algo.rollouts.rollout()))
    algo.learner_tasks.join()
    result = algo.learner_results.get()
    algo.rollouts.set_policy_weights(result.policy)
    assert result.stats["KLDifference"] > 0 and not np.array_equal(algo.get_param_values(), before)
    np.testing.assert_equal(result.policy, algo.policy.get_state())


@runs("algo.step(", "learn(paths)", "whole episodes until")
def test_step_and_learn_paths_take_whole_episodes(algo):
    paths, seen = algo.rollouts.rollout(), []
    assert {len(path["rewards"]) for path in paths} == {20} and len(paths) == 10
    assert TRPO(Point, whole_episodes=True, workers=0).samplers.n_envs == 5
    bare = [
        {name: path[name] for name in ("observations", "actions", "rewards", "info", "terminated")} for path in paths
    ]
    assert algo.step(bare, seen.append, 2)[0] == algo.iteration and len(seen[0]) == 10
    assert algo.learn_paths(algo.rollouts.rollout())["KLDifference"] > 0


@runs("AdvantageAverage")
def test_log_by_path_logs_standardised_advantages():
    with small_trpo(log_by_path=True) as model:
        model.step()
    assert model.history[-1]["AdvantageAverage"] == pytest.approx(0, abs=1e-6)
    assert TRPO(Point, preset="paper", workers=0).log_by_path


@runs("logger.add_tabular_output")
def test_the_modules_logger_gets_the_trainings_rows(algo, tmp_path):
    logger.add_tabular_output(tmp_path / "progress.csv")
    logger.add_text_output(tmp_path / "debug.log")
    logger.record_tabular("Mine", 1)
    algo.step()
    logger.dump_tabular(with_prefix=False)
    for path in tmp_path.iterdir():
        logger.remove_output(path)
    texts = [path.read_text() for path in tmp_path.iterdir()]
    assert len(texts) == 2 and all("Mine" in text and "KLDifference" in text for text in texts)


@runs("ParallelTRPO", "num_threads", "policies and value functions take")
@pytest.mark.parametrize("learner", [TRPO, PPO])
def test_a_learner_sizes_the_parts_that_it_is_given(learner):
    policy, values = GaussianMLPPolicy(), MLPValueFunction()
    assert learner(Point, policy, values, workers=2).samplers.workers == 2
    assert policy.spaces == values.spaces and policy.spaces.observation.size == 2


@runs("the sampler's monitor", "the log's CumulativeEpisodes")
def test_a_wrapper_around_an_instance_sees_the_episodes_that_the_log_counts():
    env = gymnasium.wrappers.RecordEpisodeStatistics(Point())
    model = small_trpo(env, n_envs=1).learn(400, progress=False)
    assert sum(row.get("Episodes") or 0 for row in model.history) == env.episode_count == 20


@runs("ParallelTrainer", "end()", "get_external_parameters", "rebuild_net()")
def test_a_trainer_shares_the_gate_and_grows(algo):
    mixture = OptionatedMLPDiscriminator(2, (4,), (3,))
    trainer = AdversarialTrainer(algo, mixture, point_experts())
    iteration, paths = trainer.step()
    assert iteration == algo.iteration and "true_rewards" in paths[0]
    gate = mixture.get_external_parameters()
    algo.set_external_parameters(gate)
    np.testing.assert_equal(algo.policy.gate.arrays, gate.arrays)
    trainer.rebuild_net()
    assert (mixture.num_options, mixture.frozen_options, algo.policy.num_options) == (3, 0, 3)
    trainer.close()


@runs("the experiments' settings")
def test_the_preset_is_on_methods_learners_and_discriminators():
    method = GAIL(Point, point_experts(), preset="paper", workers=0)
    assert method.algo.max_kl == TRPO(Point, preset="paper", workers=0).max_kl == 0.01
    assert method.discriminator.get_settings() == MLPDiscriminator(preset="paper").get_settings()


@runs("MLPDiscriminator(observation_size", "the trainer updates", "discriminator.step only")
def test_a_discriminator_with_a_size_works_alone(capsys):
    discriminator, seen = MLPDiscriminator(2, (4,), tf.nn.tanh, 0.01, "mine", use_rms_filter=True), []
    stats = discriminator.step(STATES, LABELS[:, None], True)
    assert stats["Loss"] > 0 and "mine: " in capsys.readouterr().out and discriminator.filter.count == 8
    assert discriminator.get_reward(STATES).shape == (8, 1)
    process_samples_with_reward_extractor([{"observations": STATES}], discriminator, 5, lambda x: seen.append(x) or x)
    assert np.shape(seen) == (8, 2)


@runs("get_reward gives")
def test_a_discriminator_without_a_size_gives_a_vector_of_rewards():
    assert sized(MLPDiscriminator(inputs="state", hidden_sizes=4)).get_reward(STATES).shape == (8,)


@runs("build_classifier(", "TransitionClassifier(env", "get_grads_and_vars")
def test_a_classifier_is_built_from_a_function():
    classifier = build_classifier(Point, lambda x: x * tf.get_variable("scale", (4,)), 2, 0.001, False, False)
    slopes, weights = classifier.get_grads_and_vars(STATES, LABELS, actions=STATES)
    assert classifier.learning_rate == 0.01 and slopes[1]["scale"].shape == weights[1]["scale"].shape == (4,)
    with pytest.raises(TypeError):
        TransitionClassifier(Point)


@runs("Bayesian GAIL's switch")
def test_log_d_is_a_setting_on_any_environment():
    rewards = [
        build_classifier("MountainCar-v0", **how).get_reward(STATES, LABELS) for how in ({}, {"reward": "log_d"})
    ]
    assert (rewards[0] > 0).all() and (rewards[1] < 0).all()


@runs("KfacOptimizer(")
def test_kfac_unpacks_and_keeps_its_state_outside_the_graph():
    with tf.Graph().as_default(), tf.Session() as session:
        loss = tf.reduce_mean((STATES @ tf.Variable([[1.0], [1.0]])) ** 2)
        optimizer = optim.KfacOptimizer(verbose=1)
        update_op, q_runner = optimizer.minimize(loss, loss)
        session.run(tf.global_variables_initializer())
        session.run(update_op)
        assert (q_runner, optimizer.get_state()["steps"], len(tf.global_variables())) == (None, 1, 1)


@runs("ACKTR's policy_kwargs", "one ACKTR program")
def test_one_acktr_takes_the_sources_arguments_for_both_kinds_of_action(capsys):
    with ACKTR("CartPole-v1", policy_kwargs={"hidden_sizes": 3}, verbose=1, nprocs=2, n_envs=2, workers=0) as model:
        model.step()
        states = np.zeros((5, 4))
        assert (model.proba_step(states).shape, model.value(states).shape, model.initial_state) == ((5, 2), (5,), None)
        assert model.policy.hidden_sizes == (3,) and "Entropy" in capsys.readouterr().out
    assert (model.lr_schedule, ACKTR(Point, workers=0).lr_schedule) == ("linear", "adaptive")


@runs("hid_size", "a policy's use_rms_filter", "a policy's batch_norm")
def test_a_policys_settings():
    policy = sized(GaussianMLPPolicy(hid_size=3, num_hid_layers=1, use_ob_rms=False, gaussian_fixed_var=False))
    assert policy.params["policy/out/kernel"].shape == (3, 4) and policy.ob_rms is None
    assert sized(GaussianMLPPolicy()).ob_rms is not None
    with pytest.raises(UsageError, match="batch_norm"):
        GaussianMLPPolicy(batch_norm=True)


@runs("activation=tf.nn.relu", "any function as activation")
def test_which_activation_functions_each_part_takes():
    for part in (GaussianMLPPolicy, MLPValueFunction, MLPDiscriminator, OptionatedMLPDiscriminator):
        for name in ("relu", "tanh", "elu", "sigmoid", "softplus"):
            assert part(activation=getattr(tf.nn, name)).activation == name
    assert sized(TransitionClassifier(activation=tf.nn.selu)).get_reward(STATES, STATES).shape == (8,)
    assert MLPDiscriminator(2, (3,), tf.nn.selu).get_reward(STATES).shape == (8, 1)
    for part in (GaussianMLPPolicy, MLPValueFunction, OptionatedMLPDiscriminator):
        with pytest.raises(UsageError, match="one of tanh"):
            sized(part(activation=tf.nn.selu))


@runs("policy.act(", "get_param_values(")
def test_a_policy_needs_no_session():
    policy, other = sized(GaussianMLPPolicy(init_std=100)), sized(GaussianMLPPolicy(), seed=1)
    assert abs(policy.act([1, 1])[0]).max() == 1 and abs(policy.act([1, 1], True)[0]).max() < 0.1
    other.set_param_values(policy.get_param_values())
    assert policy.get_param_values().ndim == 1 and "ob_rms/mean" in policy.get_state()
    np.testing.assert_equal(other.params, policy.params)


@runs("tf.get_variable", "normc_initializer(")
def test_the_helpers_work_in_a_network_with_variables():
    class Mine(Policy):
        uses_tensorflow = True

        def forward(self, ops, params, inputs):
            x = inputs["observations"] @ tf.get_variable("kernel", (2, 2), initializer=nn.normc_initializer(2))
            x = nn.flatten_two_dims(nn.unflatten_first_dim(nn.layernorm(nn.add_pos_bias(x)), (-1, 2)))
            return {"action_dist_mu": nn.logit_bernoulli_entropy(x)}

    policy = sized(Mine())
    assert sorted(policy.params) == ["kernel", "pos_bias/pos_bias"]
    # Two standardised values are ±1.
    np.testing.assert_allclose(policy.dist_info(STATES)["action_dist_mu"], np.log1p(np.e) - 1 / (1 + 1 / np.e), 1e-4)


@runs("conjugate_gradient")
def test_the_trust_regions_functions():
    def f(x):
        return x @ x, 0.0

    x = np.ones(2)
    np.testing.assert_allclose(optim.conjugate_gradient(lambda v: 2 * v, x), 0.5)
    np.testing.assert_allclose([optim.linesearch(f, x, -x, 1.0), optim.linesearch2(f, x, x, 0.1)], 0)


@runs("load_expert_rollouts")
def test_all_episodes_are_kept_unless_a_number_is_given(tmp_path):
    save_rollouts(tmp_path / "expert.npz", point_experts(12))
    assert len(irl_lib.load_expert_rollouts(tmp_path / "expert.npz")) == 12
    assert len(irl_lib.load_expert_rollouts(tmp_path / "expert.npz", -1, num_expert_rollouts=10)) == 10


@runs("DDPG's discount", "DDPG's es")
def test_ddpgs_names():
    model = DDPG(Point, discount=0.5, max_path_length=7, es="ou", es_sigma=0.3, es_theta=0.1, workers=0)
    assert (model.gamma, model.max_pathlength, model.es, model.es_theta) == (0.5, 7, "ou", 0.1)


@runs("PPOC", "get_option", "β's rate")
def test_option_critics_names():
    with ALGOS["ppoc"](Point, termination_learning_rate=1e-9, optim_epochs=1, **SMALL) as model:
        policy, before = model.policy, model.policy.params
        model.step()
    assert type(model) is OptionCritic and policy.get_option(STATES).shape == (8,)
    for method in (policy.get_term, policy.get_tpred, policy.get_vpred):
        assert method(STATES, 1).shape == method(STATES, LABELS).shape == (8,)
    moved = {name: abs(policy.params[name] - before[name]).max() for name in ("termination/bias", "selection/bias")}
    assert moved["termination/bias"] < 1e-8 and moved["selection/bias"] > 1e-5


@runs("build_shared_network", "PolicyEstimator")
def test_a3cs_parts():
    shapes = {"conv/0": (8, 8, 4, 16), "conv/1": (4, 4, 16, 32), "trunk/0": (3872, 256)}
    params = {f"{name}/kernel": np.zeros(shape, np.float32) for name, shape in shapes.items()}
    params.update({f"{name}/bias": np.zeros(shape[-1], np.float32) for name, shape in shapes.items()})
    features, layers = build_shared_network(NUMPY, params, np.zeros((1, 84, 84, 4), np.float32))
    assert features.shape == (1, 256) and sorted(layers) == ["conv1", "conv2", "fc1"]
    policy = sized(ActorCriticPolicy())
    assert PolicyEstimator(policy).predict(STATES)["action_dist_mu"].shape == (8, 2)
    assert ValueEstimator(policy, trainable=False).predict(STATES).shape == (8,)


@runs("random_agent_ob_mean_std")
def test_a_random_agents_statistics():
    mean, std = random_agent_ob_mean_std(Point, 100)
    assert mean.shape == (2,) and np.ndim(std) == 0 < std
