import csv
import json

import numpy as np
import pytest

from irl_lib import UsageError, load_expert_rollouts, load_policy
from irl_lib.algos import OptionGAN
from irl_lib.discriminators import Discriminator
from irl_lib.nn import tensorflow
from irl_lib.policies import GaussianMLPPolicy
from irl_lib.runs import files, folder
from tests.toys import QUICK_START, ROOT, Point, python, small_imitator, small_trpo

pytestmark = pytest.mark.usefixtures("no_pictures", "no_xla")

X = np.random.default_rng(0).normal(size=(5, 2)).astype(np.float32)


@pytest.fixture(scope="module")
def model():
    with small_imitator() as model:
        return model.learn(400, progress=False)


def test_a_saved_run_gives_back_the_policy_with_its_filter_and_the_reward(model, tmp_path):
    model.save(tmp_path)
    policy = load_policy(tmp_path)
    for x in X:
        np.testing.assert_array_equal(policy.act(x, deterministic=True)[0], model.policy.act(x, deterministic=True)[0])
    assert policy.ob_rms.count == 400
    reward = folder.read_network(tmp_path, folder.DISCRIMINATOR, Discriminator)
    np.testing.assert_array_equal(reward.get_reward(X, None, -X), model.discriminator.get_reward(X, None, -X))


def test_saving_twice_leaves_one_of_each_log_with_every_column(model, tmp_path):
    model.save(tmp_path)
    model.save(tmp_path)
    with open(tmp_path / "progress.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    expected = {
        f"{kind}{what}Return" for kind in ("True", "Raw", "Processed") for what in ("Average", "Std", "Max", "Min")
    }
    expected |= {f"Episode{what}Length" for what in ("Ave", "Std", "Min", "Max")}
    expected |= {f"{what}GateDist_{option}" for what in ("Mean", "Min", "Max") for option in (0, 1)}
    expected |= {"Episodes", "Timesteps", "BaselineAverage", "AdvantageAverage", "Entropy", "MaxKL", "KLDifference"}
    expected |= {"SurrogateLoss", "Iteration", "TotalTimesteps", "ElapsedSeconds", "DiscriminatorLoss"}
    assert all(np.isfinite(float(row[name])) for row in rows for name in expected)
    assert len(rows) == (tmp_path / "debug.log").read_text().count("KLDifference") == 2
    (events,) = tmp_path.glob("events.out.tfevents.*")
    logged = {
        event.step: value.simple_value
        for event in tensorflow().train.summary_iterator(str(events))
        for value in event.summary.value
        if value.tag == "Entropy"
    }
    assert logged == pytest.approx({int(row["TotalTimesteps"]): float(row["Entropy"]) for row in rows})


def test_the_first_row_for_tensorboard_does_not_import_tensorflow_and_is_not_lost(tmp_path):
    script = f"""import pathlib, sys
from irl_lib.runs.tensorboard import TensorBoardOutput
output = TensorBoardOutput(pathlib.Path({str(tmp_path)!r}))
output.write_row(dict(TotalTimesteps=7))
print("tensorflow" in sys.modules)
output.close()"""
    assert python("-c", QUICK_START + script).stdout == "False\n"
    (events,) = tmp_path.glob("events.out.tfevents.*")
    assert [event.step for event in tensorflow().train.summary_iterator(str(events))] == [0, 7]


def test_log_to_refuses_a_folder_that_holds_a_run(model, tmp_path):
    model.save(tmp_path)
    with pytest.raises(UsageError, match="already holds a run"):
        small_trpo().log_to(tmp_path)


def test_a_policy_class_of_ones_own_is_found_if_imported_and_never_imported(tmp_path):
    class Renamed(GaussianMLPPolicy):
        pass

    small_trpo(policy=Renamed()).save(tmp_path)
    assert type(load_policy(tmp_path)) is Renamed
    Renamed.__name__ = "Other"
    with pytest.raises(UsageError, match=r"'Renamed'.*--import"):
        load_policy(tmp_path)
    assert type(load_policy(tmp_path, policy_class=Renamed)) is Renamed


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_a_cut_off_policy_file_gets_a_message(model, tmp_path, share):
    model.save(tmp_path)
    content = (tmp_path / "policy.npz").read_bytes()
    (tmp_path / "policy.npz").write_bytes(content[: int(share * len(content))])
    with pytest.raises(UsageError, match=r"policy\.npz is damaged"):
        load_policy(tmp_path)


def test_a_newer_format_is_refused(model, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "FORMAT_VERSION", 3)
    model.save(tmp_path)
    monkeypatch.undo()
    assert json.loads((tmp_path / "config.json").read_text())["format_version"] == 3
    for read in (load_policy, folder.read_config):
        with pytest.raises(UsageError, match="format version 3"):
            read(tmp_path)


def test_files_of_format_1_still_open_and_give_the_same():
    """These files were written on TensorFlow 2 and must never change."""
    run, x = ROOT / "tests" / "runs" / "format-1", np.float32([[0.5, -0.25]])
    assert load_policy(run).act(x[0], deterministic=True)[0] == pytest.approx([0.01211113, 0.21934927], abs=1e-6)
    reward = folder.read_network(run, folder.DISCRIMINATOR, Discriminator)
    assert reward.get_reward(x, None, -x) == pytest.approx(0.30002722, abs=1e-6)
    experts = load_expert_rollouts(run / "demos.npz")
    assert sum(path["rewards"].sum() for path in experts) == pytest.approx(-2.0768959)
    assert OptionGAN(Point, experts, **folder.read_config(run)["settings"]).discriminator.gate_hidden_sizes == (3,)
