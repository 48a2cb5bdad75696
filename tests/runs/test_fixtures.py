"""The runs in checkpoints-N never change. If one of these tests fails, users' saved runs would break too."""

import json
import shutil

import numpy as np
import pytest

from irl_lib import load, load_policy, load_reward
from irl_lib.algos import ALGOS, METHODS
from irl_lib.algos.core.checkpoints import checkpoint_content
from irl_lib.runs.checkpoint import leaves, read_checkpoint
from irl_lib.runs.folder import read_config
from tests.runs.make_fixtures import answers, reward_of
from tests.toys import ROOT

RUNS = sorted(path.parent for path in ROOT.glob("tests/runs/checkpoints-*/*/config.json"))


def test_they_cover_every_learner_every_method_and_both_tensorflows():
    configs = [read_config(run) for run in RUNS]
    assert {config["settings"]["algo"] for config in configs} >= {algo.__name__ for algo in ALGOS.values()}
    assert {config["method"] for config in configs} >= {*METHODS, "curiosity", None}
    assert {config["versions"]["tensorflow"][0] for config in configs} == {"1", "2"}


@pytest.mark.parametrize("saved", RUNS, ids=lambda run: run.name)
def test_a_saved_run_opens_whole_and_goes_on(saved, tmp_path, no_xla):
    run = shutil.copytree(saved, tmp_path / "run")
    model = load(run, **({"expert": "numpy:mean"} if saved.name == "dagger" else {}))
    reward = load_reward(run) if (run / "discriminator.npz").exists() else None
    for given in (answers(load_policy(run), reward), answers(model.policy, reward_of(model))):
        for name, values in json.loads((run / "answers.json").read_text()).items():
            np.testing.assert_allclose(given[name], values, rtol=1e-4, atol=1e-6, err_msg=name)
    if (run / "best_policy.npz").exists():
        best = load_policy(run, best=True)
        np.testing.assert_array_equal(best.get_param_values(), model.algo.best_policy.get_param_values())

    # `load` passes over what it does not know, so a renamed attribute would silently start afresh.
    stored, loaded = read_checkpoint(run), checkpoint_content(model)
    for part in ("state", "demos", "history"):
        kept = dict(leaves(loaded[part]))
        for name, value in leaves(stored[part]):
            np.testing.assert_equal(kept[name], value, err_msg=name)

    before, table = model.algo.get_param_values(), (run / "progress.csv").read_text().splitlines()
    model.log_to(run)
    model.learn(callback=lambda _: (model.algo.get_param_values() == before).all(), progress=False).close()
    assert load(run).algo.iteration == len((run / "progress.csv").read_text().splitlines()) - 1 >= len(table)
    assert (model.algo.get_param_values() != before).any()
