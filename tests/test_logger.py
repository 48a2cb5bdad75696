import csv
import io

import numpy as np

from irl_lib import logger
from irl_lib.logger import Logger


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
