from __future__ import annotations

import numpy as np
import pytest

from irl_lib.demos import load_expert_rollouts
from irl_lib.demos.describe import describe
from irl_lib.demos.transitions import to_transitions
from irl_lib.envs.source import EnvSource
from irl_lib.errors import DemonstrationError


@pytest.mark.parametrize(
    ("name", "episodes", "steps", "mean_return", "has_final"),
    [
        ("cs285/expert_data_Hopper-v4.pkl", 2, 2000, 3717.5, True),
        ("cs285/expert_data_HalfCheetah-v4.pkl", 2, 2000, 4034.8, True),
        ("cs285/expert_data_Walker2d-v4.pkl", 2, 2000, 5383.3, True),
        ("stable-baselines/expert_cartpole.npz", 100, 49527, 495.3, False),
        ("stable-baselines/expert_pendulum.npz", 100, 20000, -149.9, False),
        ("imitation/cartpole.npz", 57, 26964, 473.1, True),
        ("imitation/cartpole.pkl", 57, 26964, 473.1, True),
        ("openai-imitation/trajs_cartpole.h5", 17, 3400, 200.0, False),
        ("openai-imitation/trajs_mountaincar.h5", 17, 1714, -100.8, False),
        ("openai-imitation/trajs_acrobot.h5", 17, 1308, -75.9, False),
        ("opolo/inverted_pendulum.npz", 10, 10000, 1000.0, False),
        ("opolo/hopper.npz", 10, 10000, 3589.8, False),
        ("agilerl/minari/D4RL/door/human-v2", 25, 6729, 802.8, True),
        ("agilerl/pendulum_v1.1.0.h5", 500, 99500, -180.5, False),
    ],
)
def test_a_real_file_has_its_published_counts_and_return(real_files, name, episodes, steps, mean_return, has_final):
    summary = describe(load_expert_rollouts(real_files / name))
    assert (summary["episodes"], summary["steps"]) == (episodes, steps)
    assert summary["mean_return"] == pytest.approx(mean_return, abs=0.05)
    assert summary["with_final_observation"] == has_final * episodes


@pytest.mark.parametrize("name", ["cs285/expert_data_Hopper-v4.pkl", "imitation/cartpole.npz"])
def test_a_flag_that_is_also_set_at_the_time_limit_is_no_termination(real_files, name):
    assert not any(path["terminated"] for path in load_expert_rollouts(real_files / name))


def test_both_of_imitations_formats_give_the_same_paths(real_files):
    old, new = (load_expert_rollouts(real_files / f"imitation/cartpole.{suffix}") for suffix in ("pkl", "npz"))
    np.testing.assert_equal([{**path, "source": ""} for path in old], [{**path, "source": ""} for path in new])


@pytest.mark.parametrize(
    "name", ["stable-baselines/expert_cartpole.npz", "imitation/cartpole.npz", "openai-imitation/trajs_cartpole.h5"]
)
def test_every_cartpole_pair_obeys_the_physics(real_files, name):
    paths = load_expert_rollouts(real_files / name, subsample=3)
    rows = to_transitions(paths, EnvSource("CartPole-v1").spaces, need_actions=True, need_next=True)
    moved = rows.observations[:, 0] + 0.02 * rows.observations[:, 1]
    np.testing.assert_allclose(rows.next_observations[:, 0], moved, atol=1e-5)
    assert ((rows.next_observations[:, 1] > rows.observations[:, 1]) == rows.actions).all()
    assert rows.warnings == []


def test_a_minari_dataset_loads_by_its_local_id(real_files, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(real_files / "agilerl/minari"))
    assert len(load_expert_rollouts("D4RL/door/human-v2")) == 25


def test_the_headerless_pair_loads_with_a_warning_that_no_ends_are_marked(real_files):
    with pytest.warns(UserWarning, match="marks no episode ends"):
        (path,) = load_expert_rollouts(real_files / "gail-ppo-tf")
    assert (path["observations"].shape, path["actions"].shape) == ((3997, 4), (3997,))


def test_the_old_acrobot_is_refused_with_both_shapes(real_files):
    paths = load_expert_rollouts(real_files / "openai-imitation/trajs_acrobot.h5")
    with pytest.raises(DemonstrationError, match=r"trajs_acrobot.h5.*\(4,\).*\(6,\)"):
        to_transitions(paths, EnvSource("Acrobot-v1").spaces, need_actions=False, need_next=False)


def test_the_git_lfs_pointer_is_named(real_files, refusal):
    assert "Git LFS pointer" in refusal(real_files / "imitation/lfs_pointer.npz")
