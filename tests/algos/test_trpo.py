import contextlib

import numpy as np
import pytest
from scipy import stats

from irl_lib import UsageError, WorkerError
from irl_lib.algos import TRPO
from irl_lib.algos.core.learner import Learner
from irl_lib.nn import tensorflow
from irl_lib.nn.graph import GraphFunction
from irl_lib.policies import GatedGaussianMLPPolicy, GaussianMLPPolicy, MLPValueFunction
from irl_lib.samplers.paths import concatenate
from irl_lib.workers import LearnerTask
from tests.toys import SMALL, Point, jacobian, small_trpo


def linear_gaussian(theta, x):
    """Parameters lie in the order of their names: logstd, bias, kernel."""
    return x @ theta[4:].reshape(2, 2) + theta[2:4], np.exp(theta[:2])


@pytest.mark.parametrize(("line_search", "ratio", "stride"), [("linesearch2", 0.8, 1), ("linesearch", 0.5, 2)])
def test_the_update_is_the_natural_gradient_step_of_an_explicit_fisher_matrix(line_search, ratio, stride):
    settings = dict(max_kl=0.03, cg_damping=0.2, cg_iters=50, line_search=line_search, fisher_stride=stride)
    algo = small_trpo(policy=GaussianMLPPolicy(hidden_sizes=(), use_ob_rms=False), timesteps_per_batch=500, **settings)
    old = algo.get_param_values()
    _, paths = algo.step()
    x, actions, advantage = (concatenate(paths, key) for key in ("observations", "actions", "advantage"))
    advantage = (advantage - advantage.mean()) / advantage.std()
    mu, std = linear_gaussian(old, x)

    def surrogate(theta):
        log_ratio = stats.norm(*linear_gaussian(theta, x)).logpdf(actions) - stats.norm(mu, std).logpdf(actions)
        return -np.mean(np.exp(log_ratio.sum(1)) * advantage)

    slopes = jacobian(lambda theta: linear_gaussian(theta, x[::stride])[0] / std, old)
    fisher = np.einsum("nai,naj->ij", slopes, slopes) / len(slopes) + np.diag([2, 2] + [0] * 6) + 0.2 * np.eye(8)
    direction = np.linalg.solve(fisher, jacobian(surrogate, old))
    full_step = direction / np.sqrt(0.5 * direction @ fisher @ direction / 0.03)
    new = algo.get_param_values()
    assert any(np.allclose(new, old - ratio**tries * full_step, atol=2e-4) for tries in range(3))

    new_mu, new_std = linear_gaussian(new, x)
    kl = (np.log(new_std / std) + (std**2 + (mu - new_mu) ** 2) / (2 * new_std**2) - 0.5).sum(1).mean()
    row = algo.history[0]
    assert [row["KLDifference"], row["SurrogateLoss"], row["MaxKL"]] == pytest.approx(
        [kl, surrogate(new), 0.03], rel=1e-3
    )
    assert row["Entropy"] == pytest.approx(stats.norm(0, new_std).entropy().sum(), rel=1e-4)


@pytest.mark.parametrize("fault", ["zero gradient", "nan", "loss rises", "kl too large"])
def test_a_bad_update_changes_nothing(fault):
    class Faulty(TRPO):
        def loss(self, params, batch):
            loss, logged = super().loss(params, batch)
            misleading = loss - 2 * tensorflow().stop_gradient(loss)
            return {"zero gradient": 0 * loss, "nan": np.nan * loss, "loss rises": misleading}.get(fault, loss), logged

        def _full_step(self, *arguments):
            step = super()._full_step(*arguments)
            return 3 * step if fault == "kl too large" else step

    algo = small_trpo(cls=Faulty, line_search="linesearch" if fault == "kl too large" else "linesearch2")
    old = algo.get_param_values()
    with pytest.warns(UserWarning, match="Faulty.loss") if fault == "nan" else contextlib.nullcontext():
        algo.step()
    np.testing.assert_array_equal(algo.get_param_values(), old)
    assert algo.history[0]["KLDifference"] == 0


@pytest.mark.parametrize(("env", "given", "used"), [(Point, None, 0), (Point, 0.3, 0.3), ("CartPole-v1", None, 0.02)])
def test_the_entropy_bonus_is_by_default_for_discrete_actions_only(env, given, used):
    algo = TRPO(env, entcoeff=given, **SMALL)
    algo.samplers.submit(algo.policy, 10, False)
    paths = [{**path, "advantage": path["timesteps"]} for path in algo.samplers.collect()]
    loss, logged = GraphFunction(algo.loss)(algo.policy.params, algo.make_batch(paths))
    assert loss == pytest.approx(logged["SurrogateLoss"] - used * logged["Entropy"])


def test_the_update_sees_the_filter_and_values_from_before_the_batch():
    class Spy(TRPO):
        def make_batch(self, paths):
            self.batch = super().make_batch(paths)
            return self.batch

    algo = small_trpo(cls=Spy)
    algo.step()
    coeffs = algo.value_function.coeffs
    _, paths = algo.step()
    sampled = np.concatenate([path["info"]["action_dist_mu"] for path in paths])
    np.testing.assert_allclose(algo.batch["old/action_dist_mu"], sampled, atol=1e-6)
    assert algo.policy.ob_rms.count == 400
    assert not np.allclose(algo.value_function.predict(paths[0]), paths[0]["baseline"])
    algo.value_function.coeffs = coeffs
    np.testing.assert_allclose(algo.value_function.predict(paths[0]), paths[0]["baseline"])


def test_step_takes_paths_a_processor_and_a_number_of_updates():
    class Counting(TRPO):
        def learn_paths(self, paths):
            self.seen = [*getattr(self, "seen", []), paths[0]["rewards"][0]]
            self.logger.record_tabular("Updates", len(self.seen))
            return super().learn_paths(paths)

    algo = small_trpo(cls=Counting)
    _, paths = algo.step()
    number, learned = algo.step(paths[:2], lambda paths: [{**p, "rewards": 0 * p["rewards"] + 9} for p in paths], 3)
    assert (number, len(learned), algo.seen[1:], algo.history[1]["Updates"]) == (2, 2, [9, 9, 9], 4)
    assert (algo.history[1]["ProcessedAverageReturn"], algo.history[1]["TotalTimesteps"]) == (180, 240)


def test_the_kl_limit_falls_over_the_end_of_a_run_and_evaluation_comes_when_due():
    algo = small_trpo(max_kl=0.1, kl_decay_share=0.5, final_kl_scale=0.2, eval_every=500, eval_episodes=2)
    algo.learn(1000, progress=False)
    assert [row["MaxKL"] for row in algo.history] == pytest.approx([0.1, 0.1, 0.1, 0.084, 0.052])
    assert [row["EvalAverageReturn"] is not None for row in algo.history] == [False, False, True, False, True]
    assert algo.history[-1]["EvalAverageReturn"] == algo.evaluate(2)["mean_return"]


def test_a_callback_sees_each_row_and_stops_the_run_by_returning_false():
    seen = []
    algo = small_trpo().learn(10**6, lambda row: seen.append(row) or (row["Iteration"] < 3), progress=False)
    assert seen == algo.history
    assert len(seen) == 3


@pytest.mark.parametrize("workers", [0, 1])
def test_learn_works_again_after_an_interrupt_or_a_failing_environment(workers, tmp_path):
    class Fragile(Point):
        def step(self, action):
            if (tmp_path / "break").exists():
                raise ArithmeticError("the simulator broke")
            return super().step(action)

    def interrupt(row):
        raise KeyboardInterrupt

    with small_trpo(Fragile, workers=workers) as algo:
        with pytest.raises(KeyboardInterrupt):
            algo.learn(1000, interrupt, progress=False)
        algo.learn(200, progress=False)
        (tmp_path / "break").touch()
        with pytest.raises(WorkerError if workers else ArithmeticError, match="the simulator broke"):
            algo.learn(200, progress=False)
        (tmp_path / "break").unlink()
        assert [row["TotalTimesteps"] for row in algo.learn(200, progress=False).history] == [200, 400, 600]


def test_every_learner_code_gives_the_same_in_a_process_as_inline():
    def exercise(learner_process):
        parts = GatedGaussianMLPPolicy(hidden_sizes=4, gate_hidden_sizes=()), MLPValueFunction(hidden_sizes=4)
        with TRPO(Point, *parts, learner_process=learner_process, **SMALL) as algo:
            algo.step()
            algo.lam = 0.5
            algo.set_param_values(algo.get_param_values() + 0.1)
            algo.rebuild_net(1, stop_old_option_gradients=True)
            algo.adjust_max_kl(0.005)
            algo.step()
            algo.set_env(Point, {"limit": 10})
            algo.step()
            return algo.get_param_values(), [{**row, "ElapsedSeconds": 0} for row in algo.history]

    (weights, history), (same_weights, same_history) = exercise(False), exercise(True)
    np.testing.assert_array_equal(weights, same_weights)
    assert history == same_history
    assert (history[2]["MaxKL"], history[2]["EpisodeAveLength"], "MeanGateDist_2" in history[2]) == (0.005, 10, True)


def test_a_learner_process_that_cannot_start_fails_each_time_without_hanging():
    class Unloadable:
        def __reduce__(self):
            return int, ("not a number",)

    with small_trpo(learner_process=True) as algo:
        algo.extra = Unloadable()
        for _ in range(2):
            with pytest.raises(WorkerError, match="not a number"):
                algo.step()


def test_the_line_searchs_options_reach_it():
    class Overshooting(TRPO):
        def _full_step(self, *arguments):
            return -3 * super()._full_step(*arguments)

    algo = small_trpo(cls=Overshooting, allow_backwards_steps=True, backtrack_ratio=0.1, max_backtracks=1)
    algo.step()
    algo.max_backtracks = 2
    algo.step()
    first, second = algo.history
    assert first["KLDifference"] == 0 < second["KLDifference"] < 0.09 * 0.02 * 1.2
    assert second["SurrogateLoss"] > 0
    with pytest.raises(UsageError, match="accept_ratio needs"):
        small_trpo(accept_ratio=0.5)


def test_the_learner_hands_out_its_weights():
    algo = small_trpo()
    result = Learner(algo)(LearnerTask(LearnerTask.GET_PARAMS_CODE))
    np.testing.assert_array_equal(result.policy["params/policy/0/kernel"], algo.policy.params["policy/0/kernel"])


def test_a_nan_reward_is_named():
    with pytest.raises(UsageError, match="reward in iteration 1 is NaN"):
        small_trpo().step(paths_processor=lambda paths: [{**p, "rewards": p["rewards"] * np.nan} for p in paths])
