import numpy as np
import pytest

from irl_lib import DemonstrationError
from irl_lib.demos.episodes import layouts

ROWS = np.arange(6, dtype=np.float32).reshape(3, 2)
PATH = dict(observations=ROWS, next_observations=ROWS + 2, terminated=True, truncated=False)


def outcome(read, episode):
    try:
        return [{name: (np.asarray(value).dtype, value) for name, value in path.items()} for path in read([episode])]
    except DemonstrationError as error:
        return str(error)


@pytest.mark.parametrize("read", [layouts.check_paths, lambda episodes: layouts.to_paths(episodes, "file")])
@pytest.mark.parametrize(
    "change",
    [
        {},
        dict(terminated=False),
        dict(terminated=False, truncated=True),
        dict(truncated=True),
        dict(actions=ROWS, rewards=ROWS[:, 0], timesteps=np.arange(3), episode_return=np.nan),
        dict(actions=np.arange(3), rewards=np.arange(3)),
        dict(actions=np.arange(3)[:, None], rewards=ROWS[:, :1]),
        dict(actions=ROWS[:2]),
        dict(rewards=np.array([0, np.inf, 0])),
        dict(next_observations=ROWS[:, :1]),
        dict(timesteps=np.array([0, 1, 0])),
        dict(episode_return=4.0),
    ],
)
def test_an_episode_that_is_already_a_path_is_read_like_any_other(read, change, monkeypatch):
    quick = outcome(read, {**PATH, **change})
    monkeypatch.setattr(layouts, "as_complete_paths", lambda episodes: None)
    np.testing.assert_equal(quick, outcome(read, {**PATH, **change}))
