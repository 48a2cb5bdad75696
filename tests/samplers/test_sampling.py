import copy

import numpy as np
import pytest

from irl_lib import UsageError
from irl_lib.discriminators import OptionatedMLPDiscriminator
from irl_lib.envs.source import EnvSource
from irl_lib.policies import GatedGaussianMLPPolicy, LSTMPolicy, ValueFunction
from irl_lib.samplers import evaluate_policy
from irl_lib.samplers.paths import add_advantages, concatenate
from irl_lib.samplers.pool import SamplerPool
from irl_lib.samplers.sampler import Sampler
from irl_lib.samplers.statistics import EpisodeTracker, batch_statistics
from irl_lib.workers import SamplingTask
from irl_lib.workers.transports import InlineTransport, ProcessTransport, usable_cores
from tests.toys import Point, scramble, sized


def sampler(env=Point, **env_kwargs):
    return Sampler(EnvSource(env, env_kwargs), sized(GatedGaussianMLPPolicy(init_std=1)), [0, 1], 2, [0])


def collect(steps, **more):
    return SamplingTask(SamplingTask.COLLECT_SAMPLES_CODE, {"steps": steps, **more})


def test_a_batch_cuts_episodes_and_the_next_goes_on_with_them():
    worker = sampler()
    first, second = worker(collect(25)).paths, worker(collect(25)).paths
    summary = [
        (p["agentid"], p["timesteps"][0], len(p["rewards"]), p["terminated"], p["truncated"]) for p in first + second
    ]
    assert summary[:2] == [(0, 0, 20, False, True), (0, 0, 5, False, False)]
    assert summary[6:] == [(1, 5, 15, False, True), (1, 0, 10, False, False)]
    np.testing.assert_array_equal(second[0]["observations"][0], first[1]["next_observations"][-1])
    for path in first:
        moved = path["observations"] + 0.2 * path["actions"].clip(-1, 1)
        np.testing.assert_allclose(path["next_observations"], moved, atol=1e-6)
        np.testing.assert_allclose(path["rewards"], -(moved**2).sum(1), atol=1e-5)
        assert set(path["info"]) == {"action_dist_mu", "action_dist_logstd", "gate_dist"}
    assert abs(concatenate(first, "actions")).max() > 1


def test_first_episodes_are_staggered_and_their_stumps_are_not_reported():
    worker = Sampler(EnvSource(Point, max_pathlength=20), sized(GatedGaussianMLPPolicy()), [0, 1, 3], 4, [0])
    paths = worker(collect(40)).paths
    assert [len(path["rewards"]) for path in paths] == [20, 20, 5, 20, 15, 15, 20, 5]
    row = EpisodeTracker().update(paths)
    assert (row["Episodes"], row["EpisodeMinLength"]) == (4, 20)


def test_whole_episodes_are_never_cut_and_only_a_real_end_is_terminal():
    paths = sampler(wall=1.2)(collect(90, whole_episodes=True)).paths
    assert {path["terminated"] for path in paths} == {True, False}
    for path in paths:
        assert path["timesteps"][0] == 0
        assert path["terminated"] == (abs(path["next_observations"][-1]).max() > 1.2) != path["truncated"]
    assert 180 <= len(concatenate(paths, "rewards")) < 220


@pytest.mark.parametrize("in_process", [False, True])
def test_every_code_reaches_every_sampler(in_process):
    workers = [sampler(), sampler()]
    transport = ProcessTransport(workers, "Sampler") if in_process else InlineTransport(workers)
    policy = scramble(sized(GatedGaussianMLPPolicy()))

    def send(code, **extra_params):
        transport.submit(SamplingTask(code, copy.deepcopy(extra_params)))
        paths = [path for result in transport.call(collect(3)) for path in result.paths]
        for path in paths:
            for name, values in policy.dist_info(path["observations"]).items():
                np.testing.assert_allclose(path["info"][name], values, atol=1e-4)
        return paths

    send(SamplingTask.PUT_PARAMS_CODE, weights=policy.get_param_values())
    gate = scramble(sized(OptionatedMLPDiscriminator())).get_external_parameters()
    policy.set_external_values(gate)
    send(SamplingTask.SET_EXTERNAL_POLICY_VALUES, values=gate)
    policy.rebuild_net(1, False, np.random.default_rng(5))
    send(SamplingTask.REBUILD_NET, extra_options=1, stop_old_option_gradients=False, weights=policy.get_state())
    assert len(send(SamplingTask.SET_ENV_TASK, env=EnvSource(Point, {"limit": 1}))) == 12
    transport.close()


def test_a_batch_sampled_ahead_is_dropped_if_the_policy_has_changed():
    pool, policy = SamplerPool(EnvSource(Point), 2, 0, 0, print), sized(GatedGaussianMLPPolicy())
    pool.submit(policy, 6, False)
    pool.submit(policy, 6, False)
    assert pool.collect()[0]["timesteps"][0] == 0
    pool.submit(policy, 6, False)
    pool.submit(scramble(policy), 6, False)
    path = pool.collect()[0]
    np.testing.assert_allclose(
        path["info"]["action_dist_mu"], policy.dist_info(path["observations"])["action_dist_mu"], atol=1e-4
    )


def test_workers_default_to_the_cores_but_never_outnumber_the_environments():
    assert SamplerPool(EnvSource(Point), 999, None, 0, print).workers == usable_cores()
    assert SamplerPool(EnvSource(Point), 1, None, 0, print).workers == 1
    with pytest.raises(UsageError, match="3 workers cannot share 2"):
        SamplerPool(EnvSource(Point), 2, 3, 0, print)


def test_a_nan_observation_is_named():
    with pytest.raises(UsageError, match="NaN or infinite observation"):
        sampler(drift=np.inf)(collect(1))


class FirstColumn(ValueFunction):
    def predict(self, path):
        return path["observations"][:, 0] + 100.0 * path["timesteps"]


@pytest.mark.parametrize("ending", ["terminated", "truncated", "cut"])
def test_advantages_bootstrap_from_the_next_state_unless_the_episode_terminated(ending):
    path = {
        "observations": np.array([[1.0], [2]]),
        "next_observations": np.array([[2.0], [8]]),
        "rewards": np.array([3.0, 5]),
        "timesteps": np.array([0, 1]),
        "terminated": ending == "terminated",
        "truncated": ending == "truncated",
    }
    paths = [dict(path), dict(path)]
    add_advantages(paths, FirstColumn(), gamma=0.9, lam=0.5)
    after = 0 if ending == "terminated" else 208
    deltas = [3 + 0.9 * 102 - 1, 5 + 0.9 * after - 102]
    for path in paths:
        assert path["advantage"] == pytest.approx([deltas[0] + 0.45 * deltas[1], deltas[1]])
        assert path["returns"] == pytest.approx([3 + 0.9 * 5 + 0.81 * after, 5 + 0.9 * after])
        assert path["lambda_returns"] == pytest.approx(path["advantage"] + [1, 102])


def piece(agent, start, steps, ends):
    ones = np.ones(steps)
    rewards = {"true_rewards": ones, "raw_rewards": 2 * ones, "rewards": 3 * ones}
    return {"agentid": agent, "timesteps": start + np.arange(steps), "terminated": ends, "truncated": False, **rewards}


def test_only_whole_episodes_are_reported():
    tracker = EpisodeTracker()
    empty = tracker.update([piece(0, 0, 4, False), piece(1, 0, 4, False)])
    assert (empty["Episodes"], empty["TrueAverageReturn"], empty["EpisodeAveLength"]) == (0, None, None)
    # The second environment's steps 4 to 6 were never seen.
    row = tracker.update([piece(0, 4, 2, True), piece(0, 0, 2, True), piece(1, 7, 4, True)])
    assert [row[f"True{name}Return"] for name in ("Average", "Std", "Max", "Min")] == [4, 2, 6, 2]
    assert [row[f"Episode{name}Length"] for name in ("Ave", "Std", "Max", "Min")] == [4, 2, 6, 2]
    assert (row["Episodes"], row["RawAverageReturn"], row["ProcessedAverageReturn"]) == (2, 8, 12)
    assert tracker.update([piece(0, 0, 1, True)] * 19)["RecentTrueReturn"] == (2 + 19) / 20


def test_batch_statistics_are_means_over_paths():
    gates = [np.array([[0.1, 0.9], [0.7, 0.3]]), np.array([[0.4, 0.6]])]
    row = batch_statistics([{"baseline": g[:, 0], "advantage": g[:, 1], "info": {"gate_dist": g}} for g in gates])
    assert [row["BaselineAverage"], row["AdvantageAverage"], row["TopGateWeight"]] == pytest.approx([0.6, 0.9, 2.2 / 3])
    np.testing.assert_allclose(
        [row[f"{name}GateDist"] for name in ("Mean", "Min", "Max")], [[0.4, 0.6], [0.25, 0.45], [0.55, 0.75]]
    )


def test_evaluation_is_noiseless_from_consecutive_seeds():
    policy = sized(GatedGaussianMLPPolicy())
    policy.set_param_values(0 * policy.get_param_values())
    returns = [-20 * (Point().reset(seed=seed)[0] ** 2).sum() for seed in (5, 6)]
    expected = {"episodes": 2, "mean_return": np.mean(returns), "std_return": np.std(returns), "mean_length": 20}
    assert evaluate_policy(policy, Point, 2, seed=5) == pytest.approx(expected, abs=1e-4)
    noisy = evaluate_policy(policy, Point, 2, seed=5, deterministic=False)
    assert noisy == evaluate_policy(policy, Point, 2, seed=5, deterministic=False)
    assert noisy["mean_return"] != pytest.approx(expected["mean_return"], rel=0.01)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_many_episodes_side_by_side_give_what_they_give_one_by_one(env):
    source = EnvSource(env, max_pathlength=12)
    policy = scramble(sized(LSTMPolicy(n_lstm=4), source.spaces))
    alone = [evaluate_policy(policy, source, 1, seed)["mean_return"] for seed in range(3, 38)]
    together = evaluate_policy(policy, source, 35, 3)
    assert (together["mean_return"], together["std_return"]) == pytest.approx((np.mean(alone), np.std(alone)), rel=1e-6)
    assert np.std(alone) > 0
