from __future__ import annotations

import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pytest

from irl_lib.demos import load_expert_rollouts

CLEAN = "episode,obs_0,obs_1,action,reward\n0,0.5,-1.25,1,1.0\n0,1.5,2.0,0,0.5\n1,2.5,3.0,1,2.0\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def saved(tmp_path):
    def write(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def contents(paths):
    return [[path[key].tolist() for key in ("observations", "actions", "rewards")] for path in paths]


SAME_TABLE = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "semicolons and decimal commas": GERMAN,
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "quoted decimal commas": '"' + GERMAN.strip().replace(";", '","').replace("\n", '"\n"') + '"',
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title and empty rows": "Run 3, observations of 2024;;;;\n;;;;\n" + GERMAN.replace("\n1;", "\n;;;;\n\n1;"),
    "empty columns at the end": CLEAN.replace("\n", ",,\n"),
    "savetxt header": "# " + CLEAN.replace(",", " "),
    "header repeated": CLEAN.replace("\n1,", "\nepisode,obs_0,obs_1,action,reward\n1,"),
    "other names": CLEAN.replace("episode,obs_0,obs_1,action,reward", "Episode ID,State[0],State[1],a,Reward (pts)"),
    "named episodes": CLEAN.replace("\n0,", "\nfirst,").replace("\n1,", "\nsecond,"),
    "columns out of order": "obs10,obs9,act,rew,done\n-1.25,0.5,1,1,FALSE\n2,1.5,0,.5,TRUE\n3,2.5,1,2,TRUE\n",
    "steps start again": "step,obs_x,obs_y,action,reward\n0,.5,−1.25,1,1\n1,1.5,2,0,.5\n0,2.5,3,1,2\n",
    "lists in cells": ',obs,action,reward,done\n0,"[ 0.5\n -1.25]",1,1,False\n1,"[1.5, 2]",0,.5,True\n2,[2.5 3.],1,2,1',
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("variant", SAME_TABLE)
def test_a_table_as_people_save_it_gives_the_clean_result(saved, variant):
    expected = [[[[0.5, -1.25], [1.5, 2.0]], [1, 0], [1.0, 0.5]], [[[2.5, 3.0]], [1], [2.0]]]
    assert contents(load_expert_rollouts(saved(SAME_TABLE[variant]))) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("1.5", ""), "line 3, column 'obs_0' is empty"),
        (CLEAN.replace("1.5", "n/a"), "line 3, column 'obs_0' holds 'n/a'"),
        (CLEAN.replace("2.5", "nan"), "NaN at episode 1, step 0"),
        (CLEAN[:-9], "line 4 has 3 values, where the table has 5"),
        (CLEAN.replace(".", ","), "both separators and decimal marks"),
        (CLEAN.replace("1.5", '"1,500"'), "may mark decimals or thousands"),
        (GERMAN.replace("1,5", "1.500"), "may mark decimals or thousands"),
        (CLEAN.replace("obs_1", "obs_0"), "more than one column has the same meaning"),
        (CLEAN + "0,1.0,1.0,1,1.0\n", "rows are not together"),
        ("episode,step,obs\n0,1,0.5\n0,0,0.25\n", "step numbers do not rise"),
        ("x,y,action\n0.5,1.5,1\n", "the columns 'x', 'y', 'action'. Name the observations with 'obs_' in front"),
        ("obs_0,obs_1\n", "no rows"),
        ("0,05\n1,5\n", "one number or two"),
        ("#DIV/0!,0.5,1.5\n1.0,2.0,3.0\n", "line 1, column 1 holds '#DIV/0!'"),
        ("1.0,2.0\n#N/A,0.5\n", "line 2, column 1 holds '#N/A'"),
        ("n/a,0.5\n1.0,2.0\n", "line 1 mixes numbers and text"),
    ],
)
def test_a_damaged_or_ambiguous_table_is_refused_with_its_cause(saved, refusal, text, cause):
    assert cause in refusal(saved(text))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_a_table_in_another_encoding_gives_the_clean_result(saved, encoding):
    clean = contents(load_expert_rollouts(saved(CLEAN)))
    assert (
        contents(load_expert_rollouts(saved("Versuch Größe\n" + CLEAN.replace(",", "\t"), "a.txt", encoding))) == clean
    )


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_a_compressed_table_gives_the_clean_result(saved, tmp_path, suffix):
    packed = tmp_path / "packed" / f"steps.csv.{suffix}"
    packed.parent.mkdir()
    if suffix == "zip":
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("steps.csv", CLEAN)
    else:
        packed.write_bytes({"gz": gzip, "bz2": bz2, "xz": lzma}[suffix].compress(CLEAN.encode()))
    for name in (packed, packed.parent):
        assert contents(load_expert_rollouts(name)) == contents(load_expert_rollouts(saved(CLEAN)))


def test_columns_that_are_not_understood_are_named_and_left_out(saved):
    with pytest.warns(UserWarning, match="'note', 'action_prob' are not understood"):
        (path,) = load_expert_rollouts(saved("obs,note,action,action_prob,done\n0.5,fine,1,0.9,1\n"))
    assert (path["observations"].tolist(), path["actions"].tolist()) == ([[0.5]], [1])


def test_a_long_table_is_read_alike_on_both_sides_of_an_odd_line(saved, refusal):
    lines = [f"{step // 700},{step}.5\n" for step in range(1400)]
    lines.insert(600, ",\n")
    paths = load_expert_rollouts(saved("episode,obs\n" + "".join(lines)))
    assert [path["observations"].ravel().tolist() for path in paths] == (np.arange(1400).reshape(2, 700) + 0.5).tolist()
    assert "line 1403" in refusal(saved("episode,obs\n" + "".join(lines) + "1,?\n"))


def test_headerless_files_are_paired_by_name_in_any_order(saved):
    files = [
        saved("1\n0\n", "run2_actions.csv"),
        saved("0.5 1.5\n2.5 3.5\n", "run1_observations.csv"),
        saved(",0,1\n0,4.5,5.5\n1,6.5,7.5\n", "run2_observations.csv"),
        saved("push\n0\n0\n", "run1_actions.csv"),
    ]
    first, second = load_expert_rollouts(files, episode_length=2)
    assert (first["observations"].tolist(), first["actions"].tolist()) == ([[0.5, 1.5], [2.5, 3.5]], [0, 0])
    assert (second["observations"].tolist(), second["actions"].tolist()) == ([[4.5, 5.5], [6.5, 7.5]], [1, 0])


def test_actions_alone_or_of_another_length_are_refused(saved, refusal):
    actions = saved("1\n", "actions.csv")
    assert "Give the file of observations too" in refusal(actions)
    with pytest.raises(ValueError, match=r"obs.csv and .*actions.csv: .*observations 3, actions 1"):
        load_expert_rollouts([saved("1.5\n2.5\n3.5\n", "obs.csv"), actions])


@pytest.mark.parametrize("text", ["obs_0,obs_1\n(0.625),1.5\n0.5,(2)\n", "obs_0;obs_1\n(0,625);1,5\n0,5;(2)\n"])
def test_a_number_in_round_brackets_is_negative(saved, text):
    assert load_expert_rollouts(saved(text), episode_length=2)[0]["observations"].tolist() == [[-0.625, 1.5], [0.5, -2]]


@pytest.mark.parametrize("row", ["Total,4.5,3.75,2,3.5", "Summe,4.5,3.75,2,3.5", "Mean,1.5,1.25,,", "1,4.5,3.75,2,3.5"])
def test_a_last_row_of_totals_is_left_out_with_a_warning(saved, row):
    with pytest.warns(UserWarning, match="totals"):
        assert contents(load_expert_rollouts(saved(CLEAN + row))) == contents(load_expert_rollouts(saved(CLEAN)))


@pytest.mark.parametrize("rows", [1, 700])
@pytest.mark.parametrize("delimiter", [";", "\t"])
def test_points_that_may_stand_between_thousands_are_ambiguous(saved, refusal, delimiter, rows):
    text = ("episode;obs_0;obs_1\n0;950;12\n" + "0;1.250;13\n" * rows).replace(";", delimiter)
    assert "line 3, column 'obs_0' holds '1.250', which is ambiguous" in refusal(saved(text))
    assert load_expert_rollouts(saved(text + f"1{delimiter}0.125{delimiter}1\n"))[0]["observations"][1, 0] == 1.25


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0,0", "1,2"], [[0, 0], [1, 2]]),
        (["0,0,1", "1,-2,3"], [[0, 0, 1], [1, -2, 3]]),
        (["0.5,1.5", "1,2"], [[0.5, 1.5], [1, 2]]),
        (["0.5 1.5", "1 2"], [[0.5, 1.5], [1, 2]]),
        (["(0, 1)", "(2, 3)"], [[0, 1], [2, 3]]),
        (["(0,1)", "(2,3)"], [[0, 1], [2, 3]]),
        (["[np.float32(0.5), np.int64(1)]", "[1, 2]"], [[0.5, 1], [1, 2]]),
    ],
)
def test_a_quoted_cell_may_hold_a_list(saved, cells, expected):
    text = "state,reward,episode\n" + "".join(f'"{cell}",0.5,0\n' for cell in cells)
    assert load_expert_rollouts(saved(text))[0]["observations"].tolist() == expected


@pytest.mark.parametrize(("cell", "meaning", "row"), [("0,0", "two numbers", [0, 0]), ("0,5", "one number", [0.5])])
def test_a_pair_that_nothing_else_explains_gets_a_warning(saved, cell, meaning, row):
    with pytest.warns(UserWarning, match=f"holds '{cell}', which is read as {meaning}"):
        assert load_expert_rollouts(saved(f'state,done\n"{cell}",0\n"1,2",1\n'))[0]["observations"][0].tolist() == row


@pytest.mark.parametrize("write", [np.ndarray.tolist, lambda row: np.array2string(row, threshold=10**6, precision=17)])
def test_a_cell_may_hold_ten_thousand_numbers(saved, refusal, write):
    rows = np.random.default_rng(0).random((2, 10_000))
    text = "episode,obs,action\n" + "".join(f'0,"{write(row)}",1\n' for row in rows)
    np.testing.assert_allclose(load_expert_rollouts(saved(text))[0]["observations"], rows, rtol=1e-9)
    assert "NumPy shortened" in refusal(saved(f'episode,obs\n0,"{rows[0]}"\n'))
