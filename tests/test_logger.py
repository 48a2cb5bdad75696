import csv
import io
import pathlib

import numpy as np
import pytest

import irl_lib
from irl_lib import logger
from irl_lib.algos import TRPO
from irl_lib.logger import Logger
from tests.toys import Point, small_trpo


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_a_new_column_rewrites_the_header_and_missing_values_stay_empty(tmp_path):
    log = Logger()
    log.add_tabular_output(tmp_path / "new" / "progress.csv")
    for row in ({"a": 1, "b": None}, {"a": np.float32(0.5), "gate": np.array([0.25, 0.75])}, {"b": -3}):
        log.record_all(row)
        log.dump_tabular()
    assert rows_of(tmp_path / "new" / "progress.csv") == [
        ["a", "b", "gate_0", "gate_1"],
        ["1", "", "", ""],
        ["0.5", "", "0.25", "0.75"],
        ["", "-3", "", ""],
    ]


def test_text_stays_text_in_the_csv_file(tmp_path):
    log = Logger()
    log.add_tabular_output(tmp_path / "progress.csv")
    log.record_all({"=name": "=1+1", "größe": 'a,"b"\nc'})
    log.dump_tabular()
    assert rows_of(tmp_path / "progress.csv") == [["'=name", "größe"], ["'=1+1", 'a,"b"\nc']]


def test_prefixes_nest_and_reach_every_text_output(tmp_path):
    log, stream = Logger(), io.StringIO()
    log.add_text_output(tmp_path / "debug.log")
    log.add_text_output(stream)
    log.push_prefix("run: ")
    with log.prefix("step: "):
        log.log("inner")
    log.pop_prefix()
    log.log("outer")
    assert [line.split(" | ")[1] for line in stream.getvalue().splitlines()] == ["run: step: inner", "outer"]
    assert (tmp_path / "debug.log").read_text() == stream.getvalue()


def test_the_modules_own_logger_prints_a_table(capsys):
    logger.record_tabular("Loss", 0.125)
    logger.dump_tabular()
    assert "Loss  0.125" in capsys.readouterr().out


@pytest.fixture
def script(tmp_path):
    """The module's logger, which afterwards has no files and nothing recorded."""
    yield logger
    for path in tmp_path.iterdir():
        logger.remove_output(path)
    logger.dump_tabular()


def column(path, name):
    header, *rows = rows_of(path)
    return [row[header.index(name)] for row in rows]


class RecordsAsTheSourcesDo(TRPO):
    def learn_paths(self, paths):
        logger.record_tabular("Paths", len(paths))
        return {}


def test_the_modules_files_and_records_take_in_the_trainings_rows(script, tmp_path):
    script.add_tabular_output(tmp_path / "progress.csv")
    script.add_text_output(tmp_path / "debug.log")
    with small_trpo(cls=RecordsAsTheSourcesDo) as model, script.prefix("run: "):
        model.logger.log("hello")
        script.record_tabular("Before", 7)
        model.step()
        script.record_tabular("After", 8)
        script.dump_tabular(with_prefix=True)
        model.step()
    assert [(row["Paths"], row.get("Before"), row.get("After")) for row in model.history] == [
        *((10, 7, None), (10, None, None))
    ]
    assert column(tmp_path / "progress.csv", "Iteration") == ["1", "", "2"]
    assert column(tmp_path / "progress.csv", "Paths") == ["10", "", "10"]
    text = (tmp_path / "debug.log").read_text()
    assert "| run: hello" in text and "TrueAverageReturn" in text and "run: After  8" in text


def test_a_script_that_writes_plain_rows_of_its_own_keeps_its_file(script, tmp_path):
    for name, training in {"mine": None, "both": True, "never": False}.items():
        script.add_tabular_output(tmp_path / f"{name}.csv", training)
    with small_trpo(cls=RecordsAsTheSourcesDo) as model, pytest.warns(UserWarning, match="mine.training.csv"):
        for _ in range(2):
            script.record_tabular("Mine", model.step()[0])
            script.dump_tabular()
    assert (
        rows_of(tmp_path / "mine.csv")
        == rows_of(tmp_path / "never.csv")
        == [["Paths", "Mine"], ["10", "1"], ["10", "2"]]
    )
    assert column(tmp_path / "mine.training.csv", "Iteration") == ["1", "2"]
    assert column(tmp_path / "both.csv", "Iteration") == ["1", "", "2", ""]


def test_keys_that_are_not_text_break_neither_logs_nor_checkpoints(tmp_path):
    with small_trpo(cls=RecordsAsTheSourcesDo) as model:
        model.log_to(tmp_path)
        model.logger.record_all({(0, 1): 2, "Visits": {(0, 1): 3, "inner": [{np.int64(4): 5}]}})
        model.step()
        model.save(tmp_path)
    logger.dump_tabular()
    with irl_lib.load(tmp_path, Point) as loaded:
        assert (loaded.history[0]["(0, 1)"], loaded.history[0]["Visits"]) == (2, {"(0, 1)": 3, "inner": [{"4": 5}]})


def test_text_that_is_not_utf8_is_escaped(tmp_path):
    log = Logger()
    log.add_text_output(tmp_path / "debug.log")
    log.add_tabular_output(tmp_path / "progress.csv")
    log.log("caf\udce9")
    log.record_tabular("caf\udce9", 1)
    log.dump_tabular()
    assert all("caf\\udce9" in path.read_text() for path in tmp_path.iterdir())


def test_no_kind_of_value_reaches_the_table_as_a_formula(tmp_path):
    logger = Logger()
    logger.add_tabular_output(tmp_path / "rows.csv")
    logger.record_all({"path": pathlib.PurePath("=1+1"), "error": ValueError("@A1"), "number": -1.5, "none": None})
    logger.dump_tabular()
    assert (tmp_path / "rows.csv").read_text().splitlines()[1] == "'=1+1,'@A1,-1.5,"
