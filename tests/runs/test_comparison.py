import csv
import json

import numpy as np
import pytest

from irl_lib import load_policy
from irl_lib.cli.main import main
from irl_lib.cli.seeds import parse_seeds
from irl_lib.runs.comparison import compare, interquartile_mean, summary
from tests.results.test_pictures import fake_run
from tests.toys import small_trpo

pytestmark = pytest.mark.usefixtures("no_pictures", "no_xla")

QUICK = "--steps 100 --workers 0 --set timesteps_per_batch=100 n_envs=2 value_function=LinearVF"


def cli(words):
    return main(words.split())


def test_each_seed_gets_the_run_that_it_gets_alone_and_compare_gives_what_eval_gives(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cli(f"train CartPole-v1 --seeds 3,10 --out both {QUICK}") == 0
    assert cli(f"train CartPole-v1 --seed 10 --out alone {QUICK}") == 0
    weights = [load_policy(run).get_param_values() for run in ("both/seed-3", "both/seed-10", "alone")]
    assert (weights[0] != weights[1]).any() and (weights[1] == weights[2]).all()
    capsys.readouterr()
    assert cli("eval alone --json") == cli("compare both both/seed-3 --json") == 0
    evaluated, (group,) = map(json.loads, capsys.readouterr().out.splitlines())
    assert group["runs"] == ["both/seed-3", "both/seed-10"]
    assert (group["return"]["values"][1], group["steps"]["mean"]) == (evaluated["mean_return"], 100)
    # Before the first run, and not when its turn comes.
    assert cli(f"train CartPole-v1 --seeds 2-3 --out both {QUICK} gamma=0.5") == 2
    assert not (tmp_path / "both" / "seed-2").exists()


def test_the_table_has_a_row_for_each_experiment_also_if_only_its_logs_can_be_read(tmp_path, capsys):
    for seed, last in enumerate([10, 20, 30]):
        fake_run(tmp_path / f"seed-{seed}", [0, last, ""], **{"algo.seed": seed, "algo.gamma": 0.9})
    fake_run(tmp_path / "other", [0, 0, 1234.5], **{"algo.seed": 0, "algo.gamma": 0.5})
    assert cli(f"compare {tmp_path} {tmp_path}/other") == 0
    output, warnings = capsys.readouterr()
    assert [" ".join(line.split()) for line in output.splitlines()[2:4]] == [
        "Mine-v0, TRPO, algo.gamma=0.9 3 20.0 ± 24.8 30 3.0",
        "Mine-v0, TRPO, algo.gamma=0.5 1 1,234 30 3.0",
    ]
    assert warnings.count("by its log alone") == 4


def scored_run(folder, env, mean_return, verdict="matched", untrained=-10, **notes):
    result = {"verdict": verdict, "mean_return": mean_return, "untrained_return": untrained}
    return fake_run(
        folder, [0, 0, 0], notes={"env": env, "method": "auto", "expert_return": 90, "result": result, **notes}
    )


@pytest.fixture
def two_tasks(tmp_path):
    for seed, mean_return in enumerate([90, 70]):
        scored_run(tmp_path / f"seed-{seed}", "A", mean_return)
    scored_run(tmp_path / "seed-2", "B", 50, method="optiongan", head_start=True)
    scored_run(tmp_path / "seed-3", "B", -10, "short", untrained=None)
    return f"compare {tmp_path} --episodes 0"


def test_the_table_has_scores_verdicts_experts_and_the_mean_over_tasks(two_tasks, capsys):
    assert cli(two_tasks) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[2:6] == [
        "A, auto 2 80.0 ± 127.1 0.90 ± 1.27 0.000 30 3.0 2 matched",
        "A, expert - 90.0 1.00 - - - -",
        "B, auto 2 20.0 ± 381.2 0.30 ± 3.81 0.000 30 3.0 1 matched, 1 short",
        "B, expert - 90.0 1.00 - - - -",
    ]
    # The middle two of 0, 0.6, 0.8 and 1. Redrawn within tasks, they lie between (0, 0.8) and (0.6, 1).
    assert "auto 2 0.70 0.40 to 0.80" in lines


def test_csv_has_the_same_numbers_unrounded(two_tasks, capsys):
    assert cli(f"{two_tasks} --format csv") == 0
    first, expert, _, _, over_tasks = csv.DictReader(capsys.readouterr().out.splitlines())
    assert [float(first[key]) for key in ("score", "score_high", "matched", "short")] == pytest.approx(
        [0.9, 2.17062, 2, 0]
    )
    assert (expert["method"], expert["return"], float(over_tasks["iqm_score"])) == ("expert", "90.0", 0.7)


def test_names_stay_text_in_csv_and_latex(tmp_path, capsys):
    words = ["compare", str(scored_run(tmp_path / "a", "", -20)), "--episodes", "0", "--labels"]
    assert main([*words, '=SUM(1,"2")\n', "--format", "csv"]) == 0
    assert next(csv.DictReader(capsys.readouterr().out.splitlines()))["experiment"] == '\'=SUM(1,"2") '
    assert main([*words, r"[a]_\input{b} 5% & --", "--format", "latex"]) == 0
    row = r"{[}a{]}\_\textbackslash{}input\{b\} 5\% \& -{}- & 1 & $-$20.0 & $-$0.10 &"
    assert row in " ".join(capsys.readouterr().out.split())


def test_a_run_without_a_result_is_scored_from_an_untrained_policys_return(tmp_path):
    model = small_trpo("Pendulum-v1", max_pathlength=10)
    model.notes["expert_return"] = 0
    model.record_iteration({}, steps=1)
    model.save(tmp_path)
    (group,) = compare(tmp_path)
    assert group["untrained_return"]["mean"] < -10 and abs(group["score"]["mean"]) < 0.02
    assert compare(tmp_path, 0)[0]["score"] is None


def test_the_interquartile_mean_ignores_outliers_and_redraws_runs_only_within_their_tasks():
    assert interquartile_mean([[-99, 1, 2, 3], [4, 5, 6, 999]])["iqm"] == 3.5
    assert interquartile_mean([[0, 0], [1, 1]])["interval"] == [0.5, 0.5]
    assert interquartile_mean([[0], [1]])["interval"] is None


def test_the_interval_is_students_and_leaves_out_what_is_missing():
    # With one degree of freedom, t is tan(0.475π) = 12.706.
    measure = summary([1, None, 3, np.nan])
    assert (measure["mean"], measure["values"]) == (2, [1, None, 3, None])
    assert measure["interval"] == pytest.approx([-10.706, 14.706], abs=1e-3)
    assert summary([5])["interval"] is None and summary([None]) is None


@pytest.mark.parametrize("typed", ["0,1,2", "0 1 2", "0, 1, 2", "0-2", "0:3", "[0,1-2]"])
def test_seeds_are_read_as_people_type_them(typed):
    assert parse_seeds(typed.split()) == [0, 1, 2]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train CartPole-v1 --seeds 1,1", "twice"),
        ("train CartPole-v1 --seeds 3-1", "not '3-1'"),
        ("train CartPole-v1 --seeds 0-99999999999", "1,000"),
        ("train CartPole-v1 --seeds 1 --seed 2", "not allowed with"),
        ("train CartPole-v1 --seeds 1 --set algo.seed=2", "out of --set"),
        ("train CartPol-v1 --seeds 1,2", "CartPol"),
        ("compare . --json --format csv", "not allowed with"),
        ("compare missing", "does not exist"),
        ("compare . --episodes -1", "at least 0"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_run(words, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cli(words) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not list(tmp_path.glob("*/*"))
