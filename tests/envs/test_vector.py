import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from irl_lib import UsageError
from irl_lib.algos import A3C, ACKTR, DDPG, TRPO
from irl_lib.demos import record_rollouts
from irl_lib.envs.source import EnvSource
from irl_lib.policies import GaussianMLPPolicy
from irl_lib.samplers import evaluate_policy
from irl_lib.samplers.paths import concatenate
from irl_lib.samplers.pool import SamplerPool
from tests.toys import Point, Recall, sample, scramble, sized, small_imitator, small_trpo

HAS_MODES = hasattr(gymnasium.vector, "AutoresetMode")
MODES = ["NextStep", "SameStep", "Disabled"] if HAS_MODES else [None]


class Walled(Point):
    """Its episodes differ in length, and those that end at the wall succeed."""

    def __init__(self, limit=9):
        super().__init__(limit, wall=1.1)

    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        return observation.copy(), reward, terminated, truncated, {"is_success": terminated, "t": self.t}


class Opaque(SyncVectorEnv):
    """Stands for a batched simulator, which resets single copies only in the mode that needs it."""

    def reset(self, *, seed=None, options=None):
        assert options is None or self.autoreset_mode.value == "Disabled"
        return super().reset(seed=seed, options=options)


def vector(mode, kind=SyncVectorEnv, env=Walled, copies=3):
    return lambda: kind([env] * copies, **({"autoreset_mode": mode} if mode else {}))


POLICY = scramble(sized(GaussianMLPPolicy(init_std=1)))


def batches(env, n_envs=None, whole_episodes=False, workers=0, steps=30, max_pathlength=None):
    pool = SamplerPool(EnvSource(env, max_pathlength=max_pathlength), n_envs, workers, 0, print, log_info=["t"])
    found = []
    for _ in range(3):
        pool.submit(POLICY, steps, whole_episodes)
        found.append(pool.collect())
    pool.close()
    return found


@pytest.mark.skipif(not HAS_MODES, reason="needs reset_mask")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_gymnasiums_own_vector_environments_give_the_paths_of_separate_ones(kind, mode):
    expected = batches(Walled, 3, max_pathlength=7)
    np.testing.assert_equal(batches(vector(mode, kind), max_pathlength=7), expected)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("whole_episodes", [False, True])
@pytest.mark.parametrize("own_limit, limit", [(9, 9), (9, 4), (10**9, 4)])
def test_paths_hold_only_real_steps_and_end_in_the_final_observation(mode, whole_episodes, own_limit, limit):
    make = vector(mode, Opaque, lambda: Walled(own_limit))
    found = batches(make, whole_episodes=whole_episodes, max_pathlength=limit, steps=60)
    for paths in found:
        assert len(concatenate(paths, "rewards")) in (range(60, 60 + 3 * limit) if whole_episodes else (60, 61, 62))
    paths = [path for batch in found for path in batch]
    assert {path["terminated"] for path in paths} == {path["truncated"] for path in paths} == {True, False}
    for path in paths:
        moved = path["observations"] + 0.2 * path["actions"].clip(-1, 1)
        np.testing.assert_allclose(path["next_observations"], moved, atol=1e-6)
        np.testing.assert_allclose(path["rewards"], -(moved**2).sum(1), atol=1e-5)
        np.testing.assert_array_equal(path["env_info"]["t"], path["timesteps"] + 1)
        assert path["terminated"] == path["success"] == (abs(moved[-1]).max() > 1.1)
        assert path["truncated"] == (path["timesteps"][-1] + 1 == limit and not path["terminated"])
        assert not whole_episodes or (path["timesteps"][0] == 0 and (path["terminated"] or path["truncated"]))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", [SyncVectorEnv, Opaque])
def test_evaluation_and_recording_give_what_single_environments_give(kind, mode):
    make = vector(mode, kind)
    expected = evaluate_policy(POLICY, Walled, 8, seed=2)
    assert expected["success_rate"] > 0 and expected["mean_length"] % 1, "the episodes must differ in length"
    assert evaluate_policy(POLICY, make(), 8, seed=2) == pytest.approx(expected, rel=1e-5)
    np.testing.assert_equal(record_rollouts(make, np.sign, 1, seed=4), record_rollouts(Walled, np.sign, 1, seed=4))


def test_dict_observations_end_in_their_final_values():
    class Named(gymnasium.ObservationWrapper):
        def __init__(self):
            super().__init__(Walled())
            self.observation_space = spaces.Dict(x=self.env.observation_space)

        def observation(self, observation):
            return {"x": observation}

    for mode in MODES:
        np.testing.assert_equal(batches(vector(mode, Opaque, Named)), batches(vector(mode, Opaque)))


def test_each_worker_makes_its_own_vector_environments():
    make = vector(MODES[0])
    np.testing.assert_equal(batches(make, 6, workers=1), batches(make, 6))
    assert [SamplerPool(EnvSource(make), None, workers, 0, print).n_envs for workers in (None, 0, 2)] == [3, 3, 6]
    with pytest.raises(UsageError, match="has 3 copies, so n_envs cannot be 4"):
        TRPO(make, n_envs=4)
    with pytest.raises(UsageError, match="2 workers cannot share 1 vector"):
        TRPO(make, n_envs=3, workers=2)
    with pytest.raises(UsageError, match="vector ones of 3 cannot replace"):
        small_trpo().set_env(make)


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_the_time_limit_is_found(kind):
    make = vector(None, {"sync": SyncVectorEnv, "async": AsyncVectorEnv}[kind], lambda: gymnasium.make("Pendulum-v1"))
    assert EnvSource(make).spaces.max_pathlength == 200


@pytest.mark.skipif(not HAS_MODES, reason="needs make_vec")
def test_a_natively_batched_task_runs_with_its_own_limit():
    algo = TRPO(gymnasium.make_vec("CartPole-v1", 4, vectorization_mode="vector_entry_point"))
    paths = sample(algo, 400)
    assert algo.spaces.max_pathlength == 500 and (concatenate(paths, "rewards") == 1).all()
    for path in paths:
        assert path["terminated"] == (abs(path["next_observations"][-1][2]) > np.radians(12))


@pytest.mark.parametrize(
    "build",
    [
        lambda env: small_imitator(env, n_envs=None),
        lambda env: DDPG(env, epoch_length=60, min_pool_size=20, batch_size=8, eval_samples=9, xla=False),
        lambda env: A3C(env, timesteps_per_batch=60),
        lambda env: ACKTR(env, timesteps_per_batch=60),
    ],
    ids=["OptionGAN", "DDPG", "A3C", "ACKTR"],
)
def test_learners_train_on_an_instance(build):
    with build(vector(MODES[0], Opaque)()) as model:
        before = model.algo.get_param_values()
        model.learn(120, progress=False)
        assert (model.algo.get_param_values() != before).any() and model.evaluate(2)["episodes"] == 2
    assert model.history[0]["EpisodeMaxLength"] <= 9 and 0 <= model.history[0]["SuccessRate"] <= 1


def test_stable_baselines_vector_environments_are_refused_with_advice():
    with pytest.raises(UsageError, match="Pass one of gymnasium's"):
        TRPO(type("VecEnv", (Point,), {})())


def unshared(env=Walled):
    return AsyncVectorEnv([env] * 3, shared_memory=False)


@pytest.mark.parametrize("limit", [9, 4])
def test_without_shared_memory_paths_hold_only_real_steps_too(limit):
    for path in [path for batch in batches(unshared, max_pathlength=limit, steps=60) for path in batch]:
        moved = path["observations"] + 0.2 * path["actions"].clip(-1, 1)
        np.testing.assert_allclose(path["next_observations"], moved, atol=1e-6)
        np.testing.assert_array_equal(path["env_info"]["t"], path["timesteps"] + 1)


def test_without_shared_memory_a_used_instance_scores_as_single_environments_do():
    env, expected = unshared(), evaluate_policy(POLICY, Walled, 8, seed=2)
    for _ in range(2):
        assert evaluate_policy(POLICY, env, 8, seed=2) == pytest.approx(expected, rel=1e-5)
        np.testing.assert_equal(record_rollouts(env, np.sign, 1, seed=4), record_rollouts(Walled, np.sign, 1, seed=4))
    env.close()
    assert record_rollouts(lambda: unshared(Recall), lambda _: 0, 2)[1]["rewards"].shape == (3,)
