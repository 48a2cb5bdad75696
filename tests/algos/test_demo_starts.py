import gymnasium
import numpy as np
import pytest

from irl_lib import UsageError, load
from irl_lib.algos import ALGOS, GAIL, HeadStartOptionGAN
from irl_lib.demos import record_rollouts
from tests.algos.test_pairs import tiny
from tests.toys import Point, small_imitator

pytestmark = pytest.mark.usefixtures("no_pictures", "no_xla")


class Settable(Point):
    """Episodes start within ±1, and the demonstrations lie far from there."""

    def set_observation(self, observation):
        self.x = observation.copy()


FAR = [{"observations": np.linspace([50, 50], [51, 51], 21)} for _ in range(3)]


def far_share(paths):
    starts = [path for path in paths if path["timesteps"][0] == 0]
    assert all(abs(path["next_observations"] - path["observations"]).max() < 0.21 for path in starts)
    return np.mean([path["observations"][0, 0] > 40 for path in starts])


@pytest.mark.parametrize(("share", "workers"), [(0, 0), (0.3, 0), (1, 1)])
def test_that_share_of_training_episodes_starts_in_a_demonstrated_state_and_no_other(share, workers):
    settings = dict(
        demo_starts=share, workers=workers, timesteps_per_batch=3000, max_pathlength=20, compare_demos=False
    )
    with small_imitator(Settable, experts=FAR, **settings) as model:
        assert far_share(model.step()[1]) == pytest.approx(share, abs=0.1 * (0 < share < 1))
        model.learn(1, progress=False)
        assert min(model.evaluate()["mean_return"], model.result["mean_return"]) > -1000


@pytest.mark.parametrize("algo", sorted(ALGOS))
def test_every_learner_takes_them(algo):
    with tiny(GAIL, algo, {}, Settable, FAR, demo_starts=1, compare_demos=False) as model:
        assert min(path["observations"].min() for path in model.step()[1]) > 40


def test_a_loaded_run_goes_on_with_them(tmp_path):
    small_imitator(Settable, experts=FAR, demo_starts=1, compare_demos=False).save(tmp_path)
    assert far_share(load(tmp_path, Settable).step()[1]) == 1


def test_gymnasiums_own_simulator_goes_on_from_the_demonstrated_state():
    experts = record_rollouts("Pendulum-v1", lambda state: np.sign(state[2:]) * 2, 2)
    path = small_imitator("Pendulum-v1", experts=experts, demo_starts=1).step()[1][0]
    first, second = path["observations"][:2]
    assert any((each["observations"] == first).all(axis=1).any() for each in experts)
    assert second[2] == pytest.approx(np.clip(first[2] + 0.75 * first[1], -8, 8), abs=0.31)


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        (Point, {}, "set_observation"),
        (Settable, {"resets": False}, "resets=True"),
        (Settable, {"demo_features": [0]}, "whole states"),
        (lambda: gymnasium.vector.SyncVectorEnv([Settable] * 2), {}, "separate environments"),
    ],
)
def test_they_are_refused_with_the_cause_where_no_state_may_be_set(env, settings, cause):
    with pytest.raises(UsageError, match=f"demo_starts needs .*{cause}"):
        small_imitator(env, demo_starts=0.5, compare_demos=False, **settings)


def test_another_environment_does_not_inherit_the_way_to_set_a_state():
    model = small_imitator(Settable, experts=FAR, demo_starts=1, compare_demos=False)
    model.step()
    model.algo.set_env(Point)
    with pytest.raises(UsageError, match="set_observation"):
        model.step()


@pytest.mark.parametrize(("wall", "used"), [(np.inf, False), (0.5, True)])
def test_the_default_command_takes_them_up_while_its_policy_ends_wrongly(wall, used):
    settings = dict(stages=[], workers=0, value_function="LinearVF", timesteps_per_batch=400, compare_demos=False)
    with HeadStartOptionGAN(Settable, FAR, env_kwargs={"wall": wall}, max_pathlength=20, **settings) as model:
        model.learn(1, progress=False)
        model.learn(5000, progress=False)
        assert (far_share(model.step()[1]) > 0.3) == used
