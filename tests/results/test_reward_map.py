import gymnasium
import numpy as np
import pytest

from irl_lib import UsageError
from irl_lib.algos import MCEIRL, Density
from irl_lib.cli.main import main
from irl_lib.demos import record_rollouts
from irl_lib.demos.checking.features import Features
from irl_lib.envs.source import EnvSource
from irl_lib.runs.learned_reward import load_reward
from irl_lib.runs.reward_map import RewardMap, chosen_entries, entries_of
from irl_lib.runs.reward_report import RewardReport
from irl_lib.runs.saved_run import SavedRun
from tests.toys import Point, point_experts

gymnasium.register("MappedPoint-v0", Point, max_episode_steps=20)


def map_of(folder, *columns):
    saved = SavedRun(folder)
    return RewardMap(load_reward(folder), saved, chosen_entries(saved.features, columns))


def test_a_map_holds_the_reward_at_its_ticks_with_the_demonstrations_on_top(tmp_path, capsys):
    experts = [{"observations": path["observations"] + [2, -1]} for path in point_experts()]
    Density("MappedPoint-v0", experts, workers=0).save(tmp_path)
    found = map_of(tmp_path, 1, 0)
    assert found.rewards[7, 40] == pytest.approx(load_reward(tmp_path)([found.ticks[1][40], found.ticks[0][7]]), 1e-4)
    dots = found.figure().axes[0].collections[-1].get_offsets()
    np.testing.assert_allclose(np.median(dots.data, axis=0), [-1, 2], atol=0.01)
    assert main(["reward", str(tmp_path), "--map", "0,1"]) == 0 and (tmp_path / "reward_map.png").exists()
    for wrong in ("0,0", "0,2", "1", "a,b"):
        assert main(["reward", str(tmp_path), "--map", wrong]) == 2


def test_a_discrete_task_is_drawn_on_its_own_grid_and_its_state_is_one_input(tmp_path):
    small = dict(desc=["SFG", "FHF"], is_slippery=False, max_episode_steps=5)
    experts = record_rollouts(lambda: gymnasium.make("FrozenLake-v1", **small), lambda _: 2, 2)
    with MCEIRL("FrozenLake-v1", experts, env_kwargs=small, workers=0, judge=False) as model:
        model.learn(50, progress=False).save(tmp_path)
    axes = map_of(tmp_path).figure().axes[0]
    np.testing.assert_allclose(axes.images[0].get_array().data, load_reward(tmp_path)(np.arange(6)).reshape(2, 3))
    assert axes.collections[-1].get_offsets().tolist() == [[0, 0], [1, 0]]
    ((name, *_, effect),) = RewardReport(load_reward(tmp_path), SavedRun(tmp_path)).effects
    assert name == "observation" and effect > 0
    with pytest.raises(UsageError, match="without columns"):
        map_of(tmp_path, 0, 1)


def test_each_discrete_part_of_an_observation_is_one_entry():
    spaces = EnvSource("Blackjack-v1").spaces
    rows, entries = spaces.observation.flatten_one((20, 7, 1))[None], entries_of(Features(None, spaces))
    entries[1].write(rows, np.array([3]))
    assert [entry.read(rows)[0] for entry in entries] == [20, 3, 1] and rows.sum() == 3
