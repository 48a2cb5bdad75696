from __future__ import annotations

import numpy as np
import pytest

from irl_lib.demos import load_expert_rollouts
from irl_lib.demos.checking.comparison import compare
from irl_lib.demos.checking.features import Features
from irl_lib.demos.checking.transitions import to_transitions
from irl_lib.demos.describe import describe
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
        ("tensorforce", 3, 1500, 500.0, False),
        ("torch/trajs_reacher.pt", 50, 2500, -4.3, False),
        ("joblib", 5, 27, None, False),
        ("diffusion-policy/pusht.zarr", 206, 25650, None, False),
        # Its header counts each episode's last observation as a step, and the reward before the first action.
        ("ml-agents/RevLeft.demo", 2, 419 - 2, 461.55 + 0.86 / 2, True),
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_real_file_has_its_published_counts_and_return(real_file, name, episodes, steps, mean_return, has_final):
    if name.endswith(".zarr"):
        pytest.importorskip("zarr", reason="needs the zarr extra")
    summary = describe(load_expert_rollouts(real_file(name)))
    assert (summary["episodes"], summary["steps"]) == (episodes, steps)
    assert summary["mean_return"] == pytest.approx(mean_return, abs=0.05)
    assert summary["with_final_observation"] == has_final * episodes


@pytest.mark.parametrize("name", ["cs285/expert_data_Hopper-v4.pkl", "imitation/cartpole.npz"])
def test_a_flag_that_is_also_set_at_the_time_limit_is_no_termination(real_file, name):
    assert not any(path["terminated"] for path in load_expert_rollouts(real_file(name)))


def test_both_of_imitations_formats_give_the_same_paths(real_file):
    old, new = (load_expert_rollouts(real_file(f"imitation/cartpole.{suffix}")) for suffix in ("pkl", "npz"))
    np.testing.assert_equal([{**path, "source": ""} for path in old], [{**path, "source": ""} for path in new])


@pytest.mark.parametrize(
    "name", ["stable-baselines/expert_cartpole.npz", "imitation/cartpole.npz", "openai-imitation/trajs_cartpole.h5"]
)
def test_every_cartpole_pair_obeys_the_physics(real_file, name):
    paths = load_expert_rollouts(real_file(name), subsample=3)
    rows = to_transitions(paths, EnvSource("CartPole-v1").spaces, need_actions=True, need_next=True)
    moved = rows.observations[:, 0] + 0.02 * rows.observations[:, 1]
    np.testing.assert_allclose(rows.next_observations[:, 0], moved, atol=1e-5)
    assert ((rows.next_observations[:, 1] > rows.observations[:, 1]) == rows.actions).all()
    assert rows.warnings == []


def test_a_minari_dataset_loads_by_its_local_id(real_file, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(real_file("agilerl/minari")))
    assert len(load_expert_rollouts("D4RL/door/human-v2")) == 25


def test_the_headerless_pair_loads_with_a_warning_that_no_ends_are_marked(real_file):
    with pytest.warns(UserWarning) as caught:
        (path,) = load_expert_rollouts(real_file("gail-ppo-tf"))
    assert "marks no episode ends" in str(caught[0].message) and "19 times" in str(caught[1].message)
    assert (path["observations"].shape, path["actions"].shape) == ((3997, 4), (3997,))


def test_the_old_acrobot_is_refused_with_both_shapes(real_file):
    paths = load_expert_rollouts(real_file("openai-imitation/trajs_acrobot.h5"))
    with pytest.raises(DemonstrationError, match=r"trajs_acrobot.h5.*\(4,\).*\(6,\)"):
        to_transitions(paths, EnvSource("Acrobot-v1").spaces, need_actions=False, need_next=False)


def test_rows_too_far_apart_for_any_relation_get_their_rate_from_the_episodes_length(real_file):
    pytest.importorskip("mujoco")
    source, paths = EnvSource("HalfCheetah-v4"), load_expert_rollouts(real_file("cs285/expert_data_HalfCheetah-v4.pkl"))
    for rows, lengths in [(slice(None, None, 2), 999), (slice(500), 500)]:
        states = [{"observations": path["observations"][rows]} for path in paths]
        assert len(compare(states, source, Features(None, source.spaces)).paths[0]["observations"]) == lengths


def test_the_git_lfs_pointer_is_named(real_file, refusal):
    assert "Git LFS pointer" in refusal(real_file("imitation/lfs_pointer.npz"))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("name", "episodes", "steps"), [("lunar-lander", 10, 2596), ("gail-ppo-tf", 20, 3997)])
def test_unmarked_episodes_of_uneven_length_split_at_their_jumps(real_file, name, episodes, steps):
    summary = describe(load_expert_rollouts(real_file(name), split_at_jumps=True))
    assert (summary["episodes"], summary["steps"], summary["with_actions"]) == (episodes, steps, episodes)


def test_the_lerobot_dataset_loads_without_its_videos(real_file):
    pytest.importorskip("pyarrow", reason="needs the pyarrow extra")
    with pytest.warns(UserWarning, match="videos are missing"):
        summary = describe(load_expert_rollouts(real_file("lerobot-v2")))
    assert [summary[key] for key in ("episodes", "steps", "observation_shape", "action_shape")] == [4, 1674, [26], [26]]


def test_the_list_of_state_action_pairs_loads(real_file):
    with pytest.warns(UserWarning, match="marks no episode ends"):
        (path,) = load_expert_rollouts(real_file("kitchen2d/demonstrations.pkl"))
    assert (path["observations"].shape, path["actions"].shape) == ((200, 8), (200, 3))


def test_the_bare_array_loads_with_the_fields_that_its_warning_suggests(real_file):
    fields = "observations=0:2 actions=2 rewards=3"
    with pytest.warns(UserWarning, match=f"--fields {fields}"):
        load_expert_rollouts(real_file("lets-do-irl/expert_demo.npy"))
    summary = describe(load_expert_rollouts(real_file("lets-do-irl/expert_demo.npy"), fields=fields))
    assert [summary[key] for key in ("episodes", "steps", "mean_return", "action_shape")] == [20, 2000, -100.0, []]
