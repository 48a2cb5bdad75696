import ctypes
import gc
import os
import signal
import threading
import types

import numpy as np
import psutil
import pytest

from irl_lib import UsageError, WorkerError
from irl_lib.envs.source import EnvSource
from irl_lib.nn.graph import _Graph
from irl_lib.policies import CategoricalMLPPolicy, GatedGaussianMLPPolicy, GaussianMLPPolicy
from irl_lib.samplers import faults
from irl_lib.samplers import pool as pool_module
from irl_lib.samplers.faults import check_rewards
from irl_lib.samplers.pool import SamplerPool
from irl_lib.samplers.sampler import Sampler
from irl_lib.workers import SamplingTask, protocol
from tests.toys import Point, scramble, sized, small_trpo


def faulty(step, fault):
    """A Point that calls `fault(env)` after that step of each episode."""

    class Faulty(Point):
        def step(self, action):
            observation, self.reward, *rest = super().step(action)
            if self.t == step:
                fault(self)
            return (observation, self.reward, *rest)

    return Faulty


@pytest.fixture
def make_pool():
    pools = []

    def make(env, n_envs=1, workers=1, **options):
        log = []
        pools.append(SamplerPool(EnvSource(env), n_envs, workers, 0, log.append, **options))
        return pools[-1], log

    yield make
    for pool in pools:
        pool.close()


def batch(pool, steps, policy=None):
    pool.submit(policy or sized(GaussianMLPPolicy()), steps, False)
    return pool.collect()


def test_a_dead_sampler_is_replaced_by_one_with_the_current_policy_and_the_other_goes_on(make_pool, monkeypatch):
    pool, log = make_pool(Point, 2, 2, max_restarts=1)
    policy = sized(GatedGaussianMLPPolicy())
    first = batch(pool, 6, policy)
    policy.rebuild_net(1, False, np.random.default_rng(0))
    change = {"extra_options": 1, "stop_old_option_gradients": False, "weights": scramble(policy).get_state()}
    pool.broadcast(SamplingTask(SamplingTask.REBUILD_NET, change))
    # Only a sampler that has proved itself has its deaths forgotten.
    monkeypatch.setattr(pool_module, "_PROBATION_SECONDS", 0)
    for before in (3, 6):
        os.kill(pool.transport.pids[1], signal.SIGKILL)
        with pytest.warns(RuntimeWarning, match=r"Sampler 1 .* killed by SIGKILL.*restart 1 of 1"):
            paths = batch(pool, 6, policy)
        assert [path["timesteps"].tolist() for path in paths] == [[before, before + 1, before + 2], [0, 1, 2]]
        assert not np.array_equal(paths[1]["observations"][0], first[1]["observations"][0])
        expected = policy.dist_info(paths[1]["observations"])["action_dist_mu"]
        np.testing.assert_allclose(paths[1]["info"]["action_dist_mu"], expected, atol=1e-4)
    assert len(log) == 2 and "SIGKILL" in log[0]


def test_repeated_segfaults_end_the_run_even_with_good_batches_between(make_pool):
    pool, _ = make_pool(faulty(5, lambda _: os.kill(os.getpid(), signal.SIGSEGV)), max_restarts=1)
    batch(pool, 3)
    with pytest.warns(RuntimeWarning, match="SIGSEGV"):
        batch(pool, 3)
    with pytest.raises(WorkerError, match=r"killed by SIGSEGV.*death number 2, and max_restarts is 1"):
        batch(pool, 3)
    assert pool.transport is None


def test_single_tasks_reach_a_subclass_and_are_given_again_to_its_replacement(make_pool, tmp_path):
    class Greeter(Sampler):
        def on_greet(self, name):
            if not (tmp_path / "crashed").exists():
                (tmp_path / "crashed").touch()
                os._exit(3)
            return f"{self.greeting}, {name}"

    def make_sampler(*arguments):
        sampler = Greeter(*arguments)
        sampler.greeting = greetings.pop(0)
        return sampler

    greetings = ["first", "second"]
    pool, _ = make_pool(Point, make_sampler=make_sampler)
    pool.submit_to(0, SamplingTask("greet", {"name": "you"}), sized(GaussianMLPPolicy()))
    assert pool.idle == []
    with pytest.warns(RuntimeWarning, match="exited with status 3"):
        assert pool.collect_any() == (0, "second, you")
    assert pool.idle == [0]


def test_the_answer_to_a_broadcast_is_not_taken_for_a_result(make_pool):
    pool, policy = make_pool(Point, 2, 0)[0], sized(GaussianMLPPolicy())
    pool.inline_samplers = 2
    task = SamplingTask(SamplingTask.COLLECT_SAMPLES_CODE, {"steps": 2})
    pool.submit_to(0, task, policy)
    pool.set_env(EnvSource(Point))
    assert pool.idle == [0, 1]
    pool.submit_to(1, task, policy)
    index, result = pool.collect_any()
    assert (index, [path["agentid"] for path in result.paths]) == (1, [1])


def test_the_timeout_catches_a_call_that_holds_the_gil_for_good(make_pool):
    class Stuck(Point):
        def reset(self, seed=None, options=None):
            ctypes.PyDLL(None).pause()

    with pytest.raises(WorkerError, match=r"Sampler 0 is stuck.*environment 0.*step_timeout=0.01"):
        batch(make_pool(Stuck, step_timeout=0.01)[0], 1)


def test_the_timeout_counts_single_steps_and_names_a_slow_one_that_returns(monkeypatch):
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(faults, "time", clock)

    class Slow(Point):
        def step(self, action):
            clock.now += 4 if self.t == 5 else 2
            return super().step(action)

    sampler, promises = Sampler(Slow, sized(GaussianMLPPolicy()), [7], 8), []
    sampler.step_timeout, sampler.promise = 3, lambda seconds, *_: promises.append(seconds)
    sampler.on_collect_samples(5)
    # One promise for the reset and for each step. Each is taken back, or the learner's turn would count as a hang.
    assert promises == [3.25, None, *[3.25] * 5, None]
    with pytest.raises(WorkerError, match=r"Environment 7 took 4 s for step 6 of an episode"):
        sampler.on_collect_samples(2)


@pytest.mark.parametrize("batches_before", [0, 1])
def test_the_timeout_catches_a_sampler_that_is_stopped_at_its_start_or_between_batches(make_pool, batches_before):
    pool, _ = make_pool(Point, step_timeout=1000)
    transport = pool.start(sized(GaussianMLPPolicy()))
    for _ in range(batches_before):
        batch(pool, 1)
    os.kill(transport.pids[0], signal.SIGSTOP)
    transport.step_timeout = 0.01
    with pytest.raises(WorkerError, match=r"Sampler 0 is stuck: a signal has kept its process stopped"):
        batch(pool, 1)
    assert not psutil.pid_exists(transport.pids[0])


def test_the_timeout_catches_a_sampler_that_never_finishes_making_its_environment(make_pool, monkeypatch):
    monkeypatch.setattr(protocol, "_START_SECONDS", 0)
    parent = os.getpid()
    pool, _ = make_pool(lambda: Point() if os.getpid() == parent else signal.pause(), step_timeout=0.01)
    with pytest.raises(WorkerError, match=r"Sampler 0 is stuck: it has taken no step"):
        batch(pool, 1)


def test_more_workers_than_the_memory_holds_are_refused(make_pool, monkeypatch):
    monkeypatch.setattr("irl_lib.workers.transports._LEAST_WORKER_BYTES", 10**15)
    with pytest.raises(UsageError, match="2 workers do not fit into"):
        make_pool(Point, 2, 2)


def test_more_workers_than_open_files_allow_are_refused_and_as_many_as_are_offered_start(make_pool):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 28, limits[1]))
    try:
        with pytest.raises(UsageError, match=r"50 workers need more open files .* room for 2"):
            make_pool(Point, 50, 50)
        pool, _ = make_pool(Point, 2, 2)
        assert len(batch(pool, 2)) == 2
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_timeout_is_refused_inline():
    with pytest.raises(UsageError, match="step_timeout needs sampler processes"):
        small_trpo(step_timeout=1)


@pytest.mark.parametrize("step", [3, 20])
def test_a_bad_observation_is_named_also_if_it_is_the_last_of_an_episode(make_pool, step):
    pool, _ = make_pool(faulty(step, lambda env: env.x.fill(np.inf)), workers=0)
    with pytest.raises(UsageError, match=f"Environment 0 gave a NaN or infinite observation at step {step} of"):
        batch(pool, 30)


def test_a_bad_first_observation_is_named():
    class Bad(Point):
        def reset(self, seed=None, options=None):
            return np.full(2, np.nan), {}

    with pytest.raises(UsageError, match="Environment 4 gave a NaN or infinite observation at a reset"):
        Sampler(EnvSource(Bad), sized(GaussianMLPPolicy()), [4], 5, [0]).on_collect_samples(1)


@pytest.mark.parametrize("env, cls, workers", [(Point, GaussianMLPPolicy, 1), ("CartPole-v1", CategoricalMLPPolicy, 0)])
def test_a_nan_action_is_named_and_never_reaches_the_simulator(make_pool, env, cls, workers):
    pool, _ = make_pool(env, workers=workers)  # Point asserts that its action is in bounds
    policy = sized(cls(), pool.source.spaces)
    batch(pool, 2, policy)
    policy.set_param_values(np.nan * policy.get_param_values())
    with pytest.raises(FloatingPointError, match="action for environment 0 at step 3 of an episode"):
        batch(pool, 2, policy)


def test_a_nan_reward_is_left_to_the_learner_which_names_it(make_pool):
    pool, _ = make_pool(faulty(12, lambda env: setattr(env, "reward", np.nan)), 2, 0)
    check_rewards(batch(pool, 22), 1)
    with pytest.raises(UsageError, match="iteration 2 is NaN or infinite: nan in environment 0 at step 12 of"):
        check_rewards(batch(pool, 22), 2)


@pytest.mark.skipif(os.name != "posix", reason="counts descriptors")
def test_closed_models_leave_no_process_thread_descriptor_or_graph():
    def census():
        us = psutil.Process()
        gc.collect()
        graphs = sum(type(item) is _Graph for item in gc.get_objects())
        return len(us.children()), threading.active_count(), us.num_fds(), graphs

    kept, counts = [], []
    for _ in range(3):
        with small_trpo(workers=1, timesteps_per_batch=40) as model:
            model.step()
        kept.append(model)
        counts.append(census())
    assert all(np.less_equal(counts[-1], counts[0]))


@pytest.mark.parametrize("workers", [0, 2])
def test_side_jobs_come_back_in_order_and_leave_the_batch_under_way_as_it_would_be(make_pool, workers):
    plain, busy = make_pool(Point, 2, 0)[0], make_pool(Point, 2, workers)[0]
    plain.inline_samplers = workers or 1
    policy, jobs = sized(GaussianMLPPolicy()), [lambda env, seed=seed: env.reset(seed)[0] for seed in range(3)]
    busy.submit_jobs(sized(GatedGaussianMLPPolicy()), jobs)
    for _ in range(2):
        busy.submit(policy, 6, False)
        busy.submit_jobs(policy, jobs)
        assert busy.collect_jobs() == [Point().reset(seed=seed)[0][0] for seed in range(3)]
        np.testing.assert_equal(batch(busy, 6, policy), batch(plain, 6, policy))


def test_the_jobs_of_a_dead_sampler_run_again(make_pool, tmp_path):
    def die_once(_):
        if not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os._exit(3)
        return "second"

    pool, _ = make_pool(Point)
    pool.submit_jobs(sized(GaussianMLPPolicy()), [lambda _: "first", die_once, lambda _: "third"])
    with pytest.warns(RuntimeWarning, match="exited with status 3"):
        assert pool.collect_jobs() == ["first", "second", "third"]
