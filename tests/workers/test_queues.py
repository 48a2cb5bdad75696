import multiprocessing
import os
import queue
import signal
from threading import current_thread

import numpy as np
import pytest

from irl_lib import UsageError, WorkerError
from irl_lib.algos import A3C, DDPG, TRPO, Learner
from irl_lib.discriminators import OptionatedMLPDiscriminator
from irl_lib.policies import GatedGaussianMLPPolicy, GaussianMLPPolicy
from irl_lib.samplers import Sampler
from irl_lib.samplers.paths import complete_paths
from irl_lib.workers import LearnerResult, LearnerTask, LearnFromPathsTask, SamplingTask
from irl_lib.workers.transports import ProcessTransport
from tests.toys import POINT, Point, sample, scramble, sized, small_trpo

EPISODE = SamplingTask(SamplingTask.COLLECT_SAMPLES_CODE)


def acts_as(policy, path):
    expected = policy.dist_info(path["observations"])
    return all(np.allclose(path["info"][name], expected[name], atol=1e-4) for name in expected)


def as_in_the_sources(paths):
    kept = ("observations", "actions", "rewards", "raw_rewards", "info", "agentid")
    return [{**{name: path[name] for name in kept}, "terminated": True} for path in paths]


class ByHand(TRPO):
    def step(self):
        paths = self.rollouts.rollout()
        self.learner_tasks.put(LearnFromPathsTask(paths))
        self.learner_tasks.join()
        result = self.learner_results.get()
        self.rollouts.set_policy_weights(result.policy)
        self.logger.record_all(result.stats)
        self.logger.dump_tabular()
        return self.iteration, paths


def test_a_step_written_with_the_queues_gives_the_weights_and_the_log_of_the_usual_one():
    with small_trpo() as usual, small_trpo(cls=ByHand) as by_hand:
        for algo in (usual, by_hand):
            algo.learn(600, progress=False)
            for row in algo.history:
                del row["ElapsedSeconds"]
    np.testing.assert_equal(by_hand.policy.get_state(), usual.policy.get_state())
    assert by_hand.history == usual.history and len(usual.history) == 3


def test_samplers_keep_their_weights_until_they_are_given_new_ones_or_the_learner_steps():
    algo = small_trpo()
    first, other = sized(GaussianMLPPolicy(hidden_sizes=(4,))), scramble(sized(GaussianMLPPolicy(hidden_sizes=(4,))))
    first.set_state(algo.policy.get_state())
    algo.learner_tasks.put(LearnerTask(LearnerTask.PUT_PARAMS_CODE, {"weights": other.get_param_values()}))
    assert acts_as(first, algo.rollouts.rollout()[0]) and not acts_as(algo.policy, algo.rollouts.rollout()[0])
    algo.rollouts.set_policy_weights(scramble(other, seed=2).get_param_values())
    paths = algo.rollouts.rollout()
    assert acts_as(other, paths[0]) and not acts_as(algo.policy, paths[0])
    algo.step(paths)
    assert acts_as(algo.policy, algo.rollouts.rollout()[0])


def test_the_learner_answers_only_the_codes_that_the_sources_answer():
    algo, gate = (
        small_trpo(policy=GatedGaussianMLPPolicy()),
        sized(OptionatedMLPDiscriminator()).get_external_parameters(),
    )
    for code, payload in [
        (LearnerTask.ADJUST_MAX_KL, {"max_kl": 0.5}),
        (LearnerTask.PUT_PARAMS_CODE, {"weights": 0 * algo.get_param_values()}),
        (LearnerTask.SET_EXTERNAL_POLICY_VALUES, {"weights": gate}),
        (LearnerTask.GET_PARAMS_CODE, None),
        (LearnerTask.REBUILD_NET, {"extra_options": 1, "stop_old_option_gradients": False}),
        (LearnerTask.KILL_CODE, None),
    ]:
        algo.learner_tasks.put(LearnerTask(code, payload))
    algo.learner_tasks.join()
    results = algo.learner_results
    assert (results.qsize(), algo.max_kl, algo.policy.num_options) == (2, 0.5, 3)
    before, after = results.get(), results.get_nowait()
    assert not before.policy["params/option0/logstd"].any() and set(before.policy) < set(after.policy)
    with pytest.raises(queue.Empty, match="No task is waiting"):
        results.get()
    results.task_done()
    with pytest.raises(RuntimeError, match="1 answers have not been"):
        results.join()
    results.task_done()
    results.join()
    with pytest.raises(ValueError, match="too many times"):
        results.task_done()
    assert LearnerResult(before.policy).stats is None


@pytest.mark.parametrize("workers", [0, 2])
def test_the_sources_payloads_reach_every_sampler(workers):
    with small_trpo(policy=GatedGaussianMLPPolicy(), workers=workers) as algo:
        rollouts, policy = algo.rollouts, scramble(sized(GatedGaussianMLPPolicy()))

        def send(code, **payload):
            for task in (SamplingTask(code, payload), EPISODE, EPISODE):
                rollouts.tasks.put(task)
            rollouts.tasks.join()
            paths = [rollouts.results.get().path for _ in range(2)]
            assert rollouts.results.empty() and all(acts_as(policy, path) for path in paths)
            assert len({path["agentid"] for path in paths}) == (workers or 1)
            assert not np.array_equal(paths[0]["observations"][0], paths[1]["observations"][0])
            return [len(path["rewards"]) for path in paths]

        assert send(SamplingTask.PUT_PARAMS_CODE, policy=policy.get_param_values()) == [20, 20]
        gate = scramble(sized(OptionatedMLPDiscriminator())).get_external_parameters()
        policy.set_external_values(gate)
        send(SamplingTask.SET_EXTERNAL_POLICY_VALUES, weights=gate)
        policy.rebuild_net(1, False, np.random.default_rng(0))
        send(SamplingTask.REBUILD_NET, extra_options=1, stop_old_option_gradients=False)
        assert send(SamplingTask.SET_ENV_TASK, env=lambda: Point(limit=3)) == [3, 3]
        rollouts.tasks.put(SamplingTask(SamplingTask.SET_ENV_TASK, {"env": "CartPole-v1"}))
        with pytest.raises(UsageError, match="observation space"):
            rollouts.tasks.join()
        rollouts.tasks.put(SamplingTask(SamplingTask.KILL_CODE))
        assert algo.samplers.transport is None and algo.policy.num_options == 2


def with_own_codes(**settings):
    class OwnSampler(Sampler):
        def on_where(self):
            return os.getpid()

        def on_die(self):
            os.kill(os.getpid(), signal.SIGKILL)

    class OwnLearner(Learner):
        calls = 0
        on_where, on_die = OwnSampler.on_where, OwnSampler.on_die

        def on_count(self):
            self.calls += 1
            return self.calls

        def on_zero(self, when_exists=None):
            while when_exists and not os.path.exists(when_exists):
                os.sched_yield()
            self.algo.policy.set_param_values(0 * self.algo.policy.get_param_values())

    class Own(TRPO):
        sampler_class, learner_class = OwnSampler, OwnLearner

    return small_trpo(cls=Own, **settings)


@pytest.mark.parametrize("apart", [False, True])
def test_subclasses_of_the_workers_add_codes_and_keep_their_state(apart):
    with with_own_codes(workers=int(apart), learner_process=apart) as algo:
        for code in ("count", "zero", "dance", "count", "where"):
            algo.learner_tasks.put(LearnerTask(code))
        algo.rollouts.tasks.put(SamplingTask("where"))
        assert algo.learner_results.get() == 1
        with pytest.raises((WorkerError, ValueError), match="does not know the task code 'dance'"):
            algo.learner_tasks.join()
        # A learner process that has failed is replaced by a fresh one.
        assert algo.learner_results.get() == (1 if apart else 2) and not algo.get_param_values().any()
        assert (os.getpid() not in (algo.learner_results.get(), algo.rollouts.results.get())) == apart


def test_only_the_scripts_thread_starts_a_learner_process_since_a_fork_beside_its_matrix_products_hangs(monkeypatch):
    starters, start = [], ProcessTransport._start
    monkeypatch.setattr(ProcessTransport, "_start", lambda *given: starters.append(current_thread()) or start(*given))
    with with_own_codes(workers=0, learner_process=True) as algo:
        for code in ("count", "count", LearnerTask.KILL_CODE, "count", "count"):
            algo.learner_tasks.put(LearnerTask(code))
        assert [algo.learner_results.get() for _ in range(4)] == [1, 2, 1, 2]
    assert starters == [current_thread()] * 2


def test_a_script_goes_on_while_a_learner_process_works_and_a_dead_worker_is_an_error(tmp_path):
    with with_own_codes(workers=1, learner_process=True, max_restarts=0) as algo:
        algo.learner_tasks.put(LearnerTask("zero", {"when_exists": str(tmp_path / "go")}))
        algo.learner_tasks.put(LearnerTask(LearnerTask.GET_PARAMS_CODE))
        with pytest.raises(queue.Empty, match="No answer has come"):
            algo.learner_results.get(timeout=0.01)
        (tmp_path / "go").touch()
        algo.set_param_values(np.ones_like(algo.get_param_values()))  # it waits for the tasks before it
        assert not algo.learner_results.get().policy["params/policy/logstd"].any() and algo.get_param_values().all()
        for tasks, task in ((algo.learner_tasks, LearnerTask("die")), (algo.rollouts.tasks, SamplingTask("die"))):
            tasks.put(task)
            with pytest.raises(WorkerError, match="killed by SIGKILL"):
                tasks.join()


def test_a_sampler_serves_multiprocessings_own_queues():
    context, policy = multiprocessing.get_context("spawn"), sized(GaussianMLPPolicy())
    task_q, result_q = context.JoinableQueue(), context.Queue()
    process = context.Process(target=Sampler(Point, policy).serve, args=(task_q, result_q), daemon=True)
    process.start()
    task_q.put(SamplingTask(SamplingTask.PUT_PARAMS_CODE, {"policy": scramble(policy).get_param_values()}))
    for task in (SamplingTask("dance"), EPISODE, SamplingTask(SamplingTask.KILL_CODE)):
        task_q.put(task)
    assert isinstance(result_q.get(timeout=120), WorkerError) and acts_as(policy, result_q.get(timeout=120).path)
    task_q.join()
    process.join()
    assert process.exitcode == 0 and result_q.empty()


def test_what_the_sources_paths_lack_is_added():
    short, full = (
        {"observations": [[t, 0.0] for t in range(n)], "actions": [[0, 0]] * n, "terminated": True} for n in (3, 20)
    )
    complete_paths([short, full], POINT)
    assert short["next_observations"][:, 0].tolist() == [1, 2, 2] and short["timesteps"].tolist() == [0, 1, 2]
    assert [(path["terminated"], path["truncated"]) for path in (short, full)] == [(True, False), (False, True)]
    with pytest.raises(UsageError, match="Path 0 has no actions"):
        complete_paths([{"observations": np.zeros((1, 2))}], POINT)


@pytest.mark.parametrize(
    "make",
    [
        small_trpo,
        lambda: A3C(Point, workers=0),
        lambda: DDPG(Point, workers=0, min_pool_size=20, batch_size=8, eval_samples=0, xla=False),
    ],
    ids=["TRPO", "A3C", "DDPG"],
)
def test_step_learns_from_the_sources_paths(make):
    paths = as_in_the_sources(sample(small_trpo(n_envs=1), 60))
    with make() as algo:
        before = algo.get_param_values()
        algo.step(paths)
    assert (algo.get_param_values() != before).any()
    assert algo.history[0]["TrueAverageReturn"] == pytest.approx(np.mean([path["rewards"].sum() for path in paths]))
