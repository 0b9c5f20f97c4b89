import csv

import openpyxl
import pytest

from bench.output import sheets

TEXTS = ["=1+1", "{=A1}", "-3", "@a", "007", "https://example.invalid", "<r>x</r>", 'é, "b"\nc']


def test_xlsx_keeps_text_as_text_and_numbers_as_numbers(tmp_path):
    sheets.write(tmp_path / "a.XLSX", ["=name", "value"], [[text, -1.5] for text in TEXTS])
    with (tmp_path / "a.XLSX").open("rb") as file:
        rows = list(openpyxl.load_workbook(file).active)
    assert [(row[0].value, row[0].data_type, row[0].hyperlink) for row in rows] == [
        (text, "s", None) for text in ["=name", *TEXTS]
    ]
    assert rows[1][1].value == -1.5


def test_csv_defuses_formulas_and_marks_what_is_missing(tmp_path):
    sheets.write(tmp_path / "new" / "a.csv", ["a"], [TEXTS, [None, float("nan"), -3, 0, "caf\udce9"]])
    with (tmp_path / "new" / "a.csv").open(encoding="utf-8", newline="") as file:
        _, texts, others = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    assert texts == ["'=1+1", "{=A1}", "'-3", "'@a", *TEXTS[4:]]
    assert others == ["n/a", "n/a", -3, 0, "caf\\udce9"]


def test_rows_past_a_sheets_limit_go_on_in_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "XLSX_ROWS", 3)
    sheets.write(tmp_path / "a.xlsx", ["n"], [[1], [2], [None]])
    book = openpyxl.load_workbook(tmp_path / "a.xlsx")
    assert [list(sheet.values) for sheet in book] == [[("n",), (1,), (2,)], [("n",), ("n/a",)]]


def test_a_failed_write_keeps_the_earlier_file(tmp_path):
    (tmp_path / "a.csv").write_text("earlier")
    with pytest.raises(ZeroDivisionError):
        sheets.write(tmp_path / "a.csv", ["n"], ([1 / n] for n in (1, 0)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
