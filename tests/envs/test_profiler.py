import pytest

from tests.toys import run_script

SCRIPT = """
    import itertools
    import gymnasium, mujoco, numpy as np
    from irl_lib.algos import TRPO

    class Timed(gymnasium.Wrapper):
        def step(self, action):
            before = self.unwrapped.data.timer[0].duration
            return (*self.env.step(action)[:4], {"time": self.unwrapped.data.timer[0].duration - before})

    def make():
        return Timed(gymnasium.make("Hopper-v5"))

    def with_own_clock():
        env, ticks = make(), itertools.count()
        mujoco.set_mjcb_time(lambda: next(ticks))
        return env

    def is_timed(env):
        env.reset(0)
        env.step(np.zeros(3))
        return env.info["time"] > 0

    def sample(env, workers):
        with TRPO(env, n_envs=2, workers=workers, log_info=["time"]) as algo:
            algo.samplers.submit(algo.policy, 20, False)
            paths = algo.samplers.collect()
        return [np.concatenate([path["observations"] for path in paths]), paths[-1]["env_info"]["time"].any()]
"""


@pytest.fixture(autouse=True)
def _needs_a_mujoco_that_profiles():
    mujoco = pytest.importorskip("mujoco")
    if tuple(map(int, mujoco.__version__.split(".")[:3])) < (3, 3, 7):
        pytest.skip("This MuJoCo has no default clock.")


def test_only_sampler_processes_stop_the_profiler_and_the_physics_stay_the_same(tmp_path):
    source = """
    (apart, timed_apart), (inline, timed_inline) = sample(make, 1), sample(make, 0)
    print(timed_apart, timed_inline, np.array_equal(apart, inline))
    with TRPO(make, workers=1) as algo:
        algo.samplers.submit_jobs(algo.policy, [is_timed])
        print(*algo.samplers.collect_jobs())
    """
    assert run_script(SCRIPT + source, tmp_path).stdout.split() == ["False", "True", "True", "False"]


def test_an_environments_own_clock_stays(tmp_path):
    assert run_script(SCRIPT + "\n    print(sample(with_own_clock, 1)[1])", tmp_path).stdout == "True\n"
