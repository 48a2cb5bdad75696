import gymnasium
import numpy as np
import pytest

from irl_lib import DemonstrationError, load_expert_rollouts, load_policy
from irl_lib.algos import GAIL, TRPO, AdversarialTrainer, OptionGAN
from irl_lib.demos import bundled_demonstrations, record_rollouts
from irl_lib.demos.checking.endings import early_ends
from irl_lib.discriminators import Discriminator, MLPDiscriminator, OptionatedMLPDiscriminator
from irl_lib.nn.ops import NUMPY
from irl_lib.nn.params import flatten
from irl_lib.policies import GatedGaussianMLPPolicy, GaussianMLPPolicy
from irl_lib.samplers.paths import concatenate
from tests.toys import SMALL, Point, point_experts, scramble, small_imitator, small_trpo

pytestmark = pytest.mark.usefixtures("no_pictures", "no_xla")


def weights(model):
    return np.r_[model.policy.get_param_values(), flatten(model.discriminator.params)]


def test_the_environments_reward_never_reaches_the_weights_and_a_seed_fixes_them():
    def scrambled():
        return gymnasium.wrappers.TransformReward(Point(), lambda _: np.random.default_rng().normal())

    experts = point_experts()
    models = [
        small_imitator(Point, experts=experts, workers=2, seed=3),
        small_imitator(
            scrambled,
            experts=[
                {"observations": path["observations"], "next_observations": path["next_observations"]}
                for path in experts
            ],
            workers=2,
            seed=3,
        ),
    ]
    for model in models:
        with model:
            model.learn(600, progress=False)
    np.testing.assert_array_equal(*map(weights, models))
    assert models[0].history[-1]["TrueAverageReturn"] != models[1].history[-1]["TrueAverageReturn"]
    assert not np.array_equal(weights(small_imitator(seed=3)), weights(small_imitator(seed=4)))


class Counter(Discriminator):
    """Its reward is the number of steps that it has taken, plus one."""

    steps = 0

    def step(self, observations, labels):
        self.steps += 1
        self.seen = observations, labels
        return {"Steps": self.steps}

    def get_reward(self, observations):
        return np.full(len(observations), self.steps + 1.0)

    def absorbing_reward(self, log_odds, observations):
        return np.full(len(observations), np.exp(log_odds))


@pytest.mark.parametrize(("first", "raw"), [(True, 3), (False, 2)])
def test_an_iteration_trains_on_labelled_rows_before_or_after_it_scores(first, raw):
    class Spy(TRPO):
        def learn_paths(self, paths):
            assert not any("true_rewards" in path for path in paths)
            return super().learn_paths(paths)

    experts, counter = point_experts(), Counter()
    trainer = AdversarialTrainer(
        small_trpo(cls=Spy), counter, experts, train_discriminator_first=first, reward_scale_decay=0.75
    )
    trainer.step()
    _, paths = trainer.step()
    rows, labels = counter.seen
    np.testing.assert_array_equal(rows[labels == 0], concatenate(paths, "observations"))
    np.testing.assert_array_equal(rows[labels == 1], concatenate(experts, "observations"))
    row = trainer.history[-1]
    assert (row["DiscriminatorSteps"], row["RawAverageReturn"]) == (2, 20 * raw)
    assert row["ProcessedAverageReturn"] == pytest.approx(20 * raw / (0.75 * (raw - 1) + 0.25 * raw))
    assert row["TrueAverageReturn"] == pytest.approx(
        -(concatenate(paths, "next_observations") ** 2).sum() / 10, rel=1e-5
    )

    trainer.stop_inverse()
    trainer.step()
    assert trainer.history[-1]["ProcessedAverageReturn"] == trainer.history[-1]["TrueAverageReturn"] < 0
    assert counter.steps == 2


@pytest.mark.parametrize("limit", [None, 1e-3])
def test_the_gates_move_is_logged_and_bounded_and_never_saved_untrained(limit, tmp_path):
    model = small_imitator(max_gate_kl=limit, discriminator={"learning_rate": 0.01})
    scramble(model.algo.policy)
    _, paths = model.step()
    rows, row = concatenate(paths, "observations"), model.history[0]
    model.save(tmp_path)
    saved, live = load_policy(tmp_path).dist_info(rows), model.algo.policy.dist_info(rows)
    np.testing.assert_allclose(saved["gate_dist"], np.concatenate([p["info"]["gate_dist"] for p in paths]), atol=1e-6)
    assert row["GateKL"] == pytest.approx(model.policy.distribution.kl(NUMPY, saved, live).mean(), rel=1e-3)
    if limit:
        assert 0 < row["GateKL"] <= limit
        assert row["GateStep"] < 1
    else:
        np.testing.assert_array_equal(live["gate_dist"], model.discriminator.get_external_parameters()(rows))
    path = model.step()[1][0]
    np.testing.assert_allclose(path["info"]["gate_dist"], model.policy.gate(path["observations"]), atol=1e-6)


def test_rebuild_net_in_mid_run_grows_both_sides_and_the_log(tmp_path):
    with small_imitator(workers=1) as model:
        model.log_to(tmp_path)
        old = {}

        def grow(row):
            if row["Iteration"] == 1:
                old.update(model.policy.params)
                model.rebuild_net(1, stop_old_option_gradients=True)

        model.learn(600, grow, progress=False).save(tmp_path)
    policy = load_policy(tmp_path)
    assert policy.num_options == model.discriminator.num_options == 3
    assert {name for name in old if not np.array_equal(old[name], policy.params[name])} == {
        "trunk/0/kernel",
        "trunk/0/bias",
    }
    table = np.genfromtxt(tmp_path / "progress.csv", delimiter=",", names=True)
    assert np.isnan(table["MeanGateDist_2"]).tolist() == [True, False, False]


def test_a_learner_without_a_chosen_policy_gets_the_gated_one():
    mixture = OptionatedMLPDiscriminator(num_options=3)
    policy = AdversarialTrainer(TRPO(Point, **SMALL), mixture, point_experts()).policy
    assert (type(policy), policy.num_options) == (GatedGaussianMLPPolicy, 3)
    assert type(AdversarialTrainer(small_trpo(), mixture, point_experts()).policy) is GaussianMLPPolicy


def test_a_warm_start_keeps_the_gate_that_the_policy_trained_under(tmp_path):
    small_imitator(seed=5).save(tmp_path)
    policy, rows = load_policy(tmp_path), np.eye(2)
    before = policy.dist_info(rows)["gate_dist"]
    trainer = AdversarialTrainer(small_trpo(policy=policy), OptionatedMLPDiscriminator(), point_experts())
    np.testing.assert_array_equal(trainer.algo.policy.dist_info(rows)["gate_dist"], before)


def test_a_single_short_demonstration_gets_a_warning_about_how_it_is_read():
    with pytest.warns(UserWarning, match="after 5 of 1000 steps.*absorbing_states=False"):
        GAIL(Point, [{"observations": np.zeros((5, 2))}])


def test_demonstrations_that_do_not_fit_are_refused_before_training():
    with pytest.raises(DemonstrationError, match=r"\(2,\).*\(4,\)"):
        GAIL("CartPole-v1", point_experts())
    with pytest.raises(DemonstrationError, match="no actions"):
        GAIL(Point, [{"observations": np.zeros((5, 2))}], inputs="state_action")


def test_the_paper_preset_learns_from_whole_episodes_of_any_total_length():
    model = OptionGAN(Point, point_experts(), preset="paper", env_kwargs={"wall": 1.2}, cg_iters=3, **SMALL)
    start = weights(model)
    model.learn(500, progress=False)
    assert len({row["Timesteps"] for row in model.history}) > 1
    assert all(row["RawAverageReturn"] == row["ProcessedAverageReturn"] for row in model.history)
    assert (weights(model) != start).mean() > 0.99


@pytest.mark.parametrize(
    ("lengths", "terminated", "truncated", "expected"),
    [
        ([500, 500], False, False, [0, 0]),
        ([500, 30, 500], False, False, [0, 1, 0]),
        ([90, 104, 104, 85], False, False, [1, 1, 1, 1]),
        ([90], False, False, [1]),
        ([200, 200, 200], False, False, [0, 0, 0]),  # recorded under a shorter time limit
        ([12, 12, 12], True, False, [1, 1, 1]),
        ([90, 40], False, True, [0, 0]),
    ],
)
def test_which_demonstrations_count_as_ending_early(lengths, terminated, truncated, expected):
    flags = (np.full(len(lengths), flag) for flag in (terminated, truncated))
    assert early_ends(np.array(lengths), *flags, horizon=500).tolist() == expected


@pytest.mark.parametrize("absorbing", [True, False])
def test_ending_as_the_expert_does_earns_the_absorbing_states_value(absorbing):
    world = {"wall": 1.2}
    experts = record_rollouts(Point, lambda x: np.ones(2), 5, env_kwargs=world)
    algo = small_trpo(env_kwargs=world, max_pathlength=20, gamma=0.9)
    trainer = AdversarialTrainer(algo, Counter(), experts, absorbing_states=absorbing, normalize_rewards=False)
    _, paths = trainer.step()
    absorbed = sum(20 - len(path["rewards"]) for path in paths if path["terminated"])
    odds = (100 / len(concatenate(experts, "rewards")) - 1) / (absorbed / 200)
    assert absorbed
    for path in paths:
        assert path["rewards"][-1] == pytest.approx(2 + absorbing * path["terminated"] * 9 * odds)
    assert ("5 of 5 demonstrations end before" in "".join(trainer.logger.messages)) == absorbing


def test_the_absorbing_reward_adds_the_odds_to_the_last_steps_logit():
    discriminator = AdversarialTrainer(
        small_trpo(), MLPDiscriminator(inputs="state", reward="logit"), point_experts()
    ).discriminator
    assert discriminator.absorbing_reward(2, [1, 1]) == pytest.approx(discriminator.get_logits([1, 1]) + 2)


def test_imitation_learns_from_states_alone():
    env, steps, least = "CartPole-v1", 32_000, 300
    experts = [{"observations": path["observations"]} for path in load_expert_rollouts(bundled_demonstrations(env))]
    with OptionGAN(env, experts, workers=0, timesteps_per_batch=2000) as model:
        assert model.evaluate(5)["mean_return"] < least < model.learn(steps, progress=False).evaluate(5)["mean_return"]


def test_trpo_learns_cartpole_from_its_reward():
    with TRPO("CartPole-v1", workers=0, timesteps_per_batch=2000) as algo:
        algo.learn(24_000, progress=False)
    assert algo.history[0]["RecentTrueReturn"] < 40 < 100 < algo.history[-1]["RecentTrueReturn"]
