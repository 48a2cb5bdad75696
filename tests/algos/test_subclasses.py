import json

import numpy as np
import pytest

from examples.custom_method import HillClimbing, Nearest, NearestState
from irl_lib import load, load_reward
from irl_lib.algos import GAIL, AdversarialTrainer, Cloner, Imitator
from irl_lib.cli.main import main
from irl_lib.discriminators import MLPDiscriminator
from irl_lib.policies import LSTMPolicy
from irl_lib.samplers.paths import concatenate
from tests.toys import SMALL, Point, point_experts, same_future, sample, scramble, sized, small_trpo

pytestmark = pytest.mark.usefixtures("no_pictures", "no_xla")

EXPERTS = point_experts()


class WiderGail(GAIL):
    bonus: float = 1.0

    def reward_paths(self, paths):
        for path in super().reward_paths(paths):
            path["rewards"] += self.bonus
        return paths


class OwnConstructor(Imitator):
    def __init__(self, algo, experts, **settings):
        super().__init__(algo, **settings)
        self._take_demonstrations(experts, need_actions=False, need_next=False)

    def step(self):
        return self.algo.step()


class OwnTrainer(AdversarialTrainer):
    pass


@pytest.mark.parametrize(
    ("make", "method"),
    [
        (lambda: Nearest(Point, EXPERTS, value_function="LinearVF", width=2, **SMALL), "nearest"),
        (lambda: HillClimbing(Point, EXPERTS, tries=2, workers=0), "hillclimbing"),
        (lambda: WiderGail(Point, EXPERTS, value_function="LinearVF", bonus=3, **SMALL), "widergail"),
        (lambda: OwnConstructor(small_trpo(), EXPERTS), "ownconstructor"),
        (lambda: OwnTrainer(small_trpo(), NearestState(), EXPERTS), "adversarial"),
    ],
)
def test_a_subclass_saves_loads_and_goes_on_under_its_own_name(make, method, tmp_path):
    with make() as model:
        model.step()
        model.save(tmp_path)
        with load(tmp_path, Point) as loaded:
            assert type(loaded) is type(model) and loaded.get_config() == model.get_config()
            same_future(model, loaded)
    assert json.loads((tmp_path / "config.json").read_text())["method"] == method


@pytest.mark.parametrize(("method", "setting"), [("nearest", "width=2"), ("HillClimbing", "tries=1")])
def test_a_subclass_runs_resumes_and_repeats_from_the_command_line(method, setting, tmp_path):
    run, again, own = str(tmp_path / "run"), str(tmp_path / "again"), ["--import", "examples.custom_method"]
    more = ["timesteps_per_batch=200", "value_function=LinearVF"] if method == "nearest" else []
    start = ["imitate", "CartPole-v1", "--method", method, "--steps", "200", "--workers", "0", "--out", run]
    assert main([*start, *own, "--set", setting, *more]) == 0
    assert main(["imitate", "--config", f"{run}/config.json", "--out", again, *own]) == 0
    np.testing.assert_array_equal(load(again).algo.get_param_values(), load(run).algo.get_param_values())
    assert main(["resume", run, "--steps", "400", *own]) == 0
    assert len(load(run).history) == 2
    if method == "nearest":
        assert 0 < load_reward(run)(np.zeros(4)) <= 1


def test_an_unknown_method_is_refused_with_the_known_ones(capsys):
    assert main(["imitate", "CartPole-v1", "--method", "gale"]) == 2
    assert "--import" in capsys.readouterr().err


def test_an_iteration_trains_the_discriminator_once_and_pays_what_a_subclass_adds():
    class Counting(MLPDiscriminator):
        steps = 0

        def step(self, *arguments, **rows):
            self.steps += 1

    with WiderGail(small_trpo(), EXPERTS, discriminator=Counting(), bonus=100) as model:
        assert concatenate(model.step()[1], "rewards").min() > 100 and model.discriminator.steps == 1


@pytest.mark.parametrize("algo", ["trpo", "ddpg"])
def test_the_learner_is_paid_both_weighted_rewards(algo):
    settings = dict(algo=algo, workers=0, normalize_rewards=False, imitation_weight=0.5, extrinsic_weight=2)
    with Nearest(Point, EXPERTS, **settings) as model:
        paths = model.reward_paths(sample(small_trpo(), 40))
        learned, true = concatenate(paths, "raw_rewards"), concatenate(paths, "true_rewards")
        np.testing.assert_allclose(concatenate(paths, "rewards"), 0.5 * learned + 2 * true)
        row = model.logger.take_row()
        np.testing.assert_allclose(
            [row["ImitationReward"], row["ExtrinsicReward"]], [learned.mean() / 2, 2 * true.mean()]
        )


def test_a_memory_is_replayed_along_each_episode_from_zero():
    policy = scramble(sized(LSTMPolicy(n_lstm=3, hidden_sizes=2)))
    observations, episodes = (
        np.random.default_rng(0).normal(size=(6, 2)).astype(np.float32),
        np.array([0, 0, 0, 1, 2, 2]),
    )
    expected = []
    for index, observation in enumerate(observations):
        if not index or episodes[index] != episodes[index - 1]:
            policy.reset()
        expected.append(policy._memory[0])
        policy.act(observation, deterministic=True)
    np.testing.assert_allclose(policy.memory_along(observations, episodes), expected, atol=1e-6)


def test_a_cloner_takes_more_rows_and_fits_them_too():
    model = HillClimbing(Point, EXPERTS, clone_learning_rate=0.02, hidden_sizes=16)
    cloner, far = Cloner(model.algo.policy, model.demos, model, 0), np.float32(np.full((100, 2), 3.0))
    cloner.round()
    assert model.algo.policy.act(far[0], deterministic=True)[0].max() < 0
    cloner.add(far, np.full((100, 2), 0.5))
    for _ in range(3):
        cloner.round()
    cloner.close()
    np.testing.assert_allclose(model.algo.policy.act(far[0], deterministic=True)[0], 0.5, atol=0.1)
