"""A table reads the same however it was saved, or fails with the cause."""

import csv
import gzip
import io

import numpy as np
import polars as pl
import pytest

from jaxproc.tables import as_csv, read_libsvm, read_table

CLEAN = "when,size,place\n2024-03-13 09:05,1234.5,Köln am Rhein\n2024-04-02 17:30,-0.25,Düsseldorf Süd\n"
DATES = np.array(["2024-03-13T09:05", "2024-04-02T17:30"], "datetime64[m]")


@pytest.fixture
def read(tmp_path):
    def read(content, names=("when", "size", "place"), file="table.csv", **options):
        (tmp_path / file).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / file, names, **options)

    return read


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars and padding": CLEAN.replace(",", "  | "),
    "spaces before quotes": CLEAN.replace(",K", ', "K').replace("Rhein", 'Rhein"'),
    "semicolons and decimal commas": CLEAN.replace(",", ";")
    .replace("1234.", "1.234.")
    .replace(".5", ",5")
    .replace(".25", ",25"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"').replace(",-0", ",−0"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.encode("utf-16"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "a title": "Report, first quarter\nwhen,,\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,\n\n"),
    "letter case": CLEAN.replace("when,size", "WHEN, Size"),
    "trailing separators": CLEAN.replace("Rhein", "Rhein,").replace("Süd", "Süd,"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_untidy_files_read_as_the_clean_one(content, read):
    table = read(content)
    assert (table.times("when") == DATES).all()
    assert table.numbers("size").tolist() == [1234.5, -0.25]
    assert table.text("place").tolist() == ["Köln am Rhein", "Düsseldorf Süd"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_accents_survive_in_a_file_that_is_mostly_numbers(encoding, read, rng):
    for names in rng.choice(["Köln", "Veë Tâné-Diçtäbô", "São Paulo", "µg/m³", "£5", "Ærø"], (20, 3)):
        content = "t,place\n" + "".join(f"{rng.random():.3f},{name}\n" for name in names)
        assert read(content.encode(encoding), ["place"]).text("place").tolist() == names.tolist()


def test_gzip_odd_names_and_quoted_lines(read):
    name = 'it\'s "x"; DROP'
    table = read(gzip.compress(b'a,"it\'s ""x""; DROP"\n1,"two\nlines"\n'), [name], "o'brien [1].csv.gz")
    assert table.text(name).tolist() == ["two\nlines"]


@pytest.mark.parametrize(
    "cells",
    [
        ("13/03/2024 09:05", "2/4/2024 17:30"),
        ("13.03.24 09:05:00", "02.04.24 17:30:00"),
        ("3/13/24 9:05 AM", "4/2/24 5:30 PM"),
        ("13 March 2024 09:05", "2-Apr-24 17:30"),
        ("Wed, Mar 13, 2024 09:05", "April 2, 2024, 5:30 pm"),
        ("2024/03/13 09:05", "2024/4/2 5:30 PM"),
        ("2024-03-13T09:05:00Z", "2024-04-02T19:30:00+02:00"),
        ("2024-03-13T09:05Z", "2024-04-02T19:30+02:00"),
        ("202403130905", "202404021730"),
        ("20240313 09:05", "20240402T173000"),
        ("1710320700", "1712079000.0"),
        ("1710320700000", "1712079000000"),
    ],
)
def test_spellings_of_dates(cells, read):
    assert (read("\n".join(["when", *cells]), ["when"]).times("when", unix=True) == DATES).all()


def test_one_mistyped_date_does_not_make_the_rest_numbers(read):
    with pytest.raises(ValueError, match="'20240132' in row 12 is not a date"):
        read("t\n" + "".join(f"202401{day}\n" for day in range(20, 33)), ["t"]).times("t")


def test_numbers_stay_numbers(read):
    assert read("t\n1,5\n2\n", ["t"]).times("t", unix=True).tolist() == [1.5, 2]
    assert read("t\n1700000000000000001\n", ["t"]).times("t").tolist() == [1700000000000000001]
    assert read("t,u\nNA,1\n,2\nx,3\n", ["t"]).labels("t").tolist() == [None, None, "x"]
    assert np.isnan(read("t,u\nNA,1\n,2\n3,3\n", ["t"]).numbers("t")).tolist() == [True, True, False]


def test_an_option_settles_what_is_ambiguous(read):
    content = "when;size\n03/04/24;1,234\n"
    with pytest.raises(ValueError, match=r"'03/04/24' could have the day or the month first.*--date-order"):
        read(content, ["when"]).times("when")
    with pytest.raises(ValueError, match=r"'1,234' could be a fraction or thousands.*--decimal"):
        read(content, ["size"]).numbers("size")
    for order, decimal, date, size in [("dmy", ",", "2024-04-03", 1.234), ("mdy", ".", "2024-03-04", 1234)]:
        table = read(content, ["when", "size"], date_order=order, decimal=decimal)
        assert (table.times("when")[0], table.numbers("size")[0]) == (np.datetime64(date), size)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("t\n", "no rows"),
        ("Title\na;b\n1;2\n", "no column 't'; its columns are 'a', 'b'"),
        ("t,t\n1,2\n", "2 columns named 't'"),
        ("t,u\n1,2\n1,5,2\n", "line 3 .* has 3 cells"),
        ('t,u\n1,"open\n2,3\n', "line 2 .* quote that is not closed"),
        ("t\n1\n2\nTotal\n", "t 'Total' in row 2 is not a number"),
        ("t\n13/01/2024\n14/01/2024\n01/15/2024\n", "'01/15/2024' in row 2 is not a date"),
        ("t\n2024-02-28\n2024-02-30\n", "'2024-02-30' in row 1 is not a date"),
        (bytes(range(256)) * 9, "is not text in UTF-8"),
    ],
)
def test_bad_files_are_named(content, message, read):
    with pytest.raises(ValueError, match=message):
        read(content, ["t"]).times("t")


@pytest.mark.parametrize(
    "content", [CLEAN, SAVED["semicolons and decimal commas"], "Report, first quarter\n\n" + CLEAN]
)
def test_all_columns_are_read_without_their_names(content, read):
    assert list(read(content, ()).columns) == ["when", "size", "place"]
    assert [read(content, ()).kind(name) for name in ("when", "size", "place")] == ["dates", "numbers", "labels"]


def test_unnamed_and_numbered_columns(read):
    assert list(read(",a,\n0,1,\n1,2,\n", ()).columns) == ["a"]
    assert list(read("Speeds,,\n,17,18\n2024-01-01,1,2\n", ()).columns) == ["column 1", "17", "18"]
    assert read("a;b\n1,234;0,5\n", ()).matrix(["a", "b"]).tolist() == [[1.234, 0.5]]
    with pytest.raises(ValueError, match="2 columns named 'a'"):
        read("a,b,a\n1,2,3\n", ())


def test_months_and_a_spreadsheets_day_counts(read):
    for cell in "2024-03", "03/2024", "March 2024", "45352":
        assert read(f"Date\n{cell}\n", ["Date"]).times("Date", unix=True) == np.datetime64("2024-03-01")
    assert read("t\n45352\n", ["t"]).times("t", unix=True) == 45352


def test_parquet_reads_as_the_same_table(read, tmp_path):
    columns = {"When": DATES.astype("M8[us]"), "size": [1234.5, None], 'a"; b': [" x ", None]}
    frame = pl.DataFrame(columns).with_columns(pl.col("When").dt.convert_time_zone("Asia/Tokyo"))
    frame.write_parquet(tmp_path / "it's [1].parquet")
    table = read_table(tmp_path / "it's [1].parquet", ["when"], rest=True)
    assert (table.times("when") == DATES).all()
    np.testing.assert_array_equal(table.numbers("size"), [1234.5, np.nan])
    assert table.labels('a"; b').tolist() == ["x", None]
    with pytest.raises(ValueError, match="cannot be read as Parquet"):
        read(CLEAN, file="text.parquet")


def test_libsvm_text(tmp_path):
    path = tmp_path / "rows.libfm"
    path.write_bytes(b"\xef\xbb\xbf# rows\r\n+1 3:0.5 0:1 \r\n\r\n-1\tqid:7\t2:1e1 # note\r\n2.5\r\n1:2\r\n")
    matrix, table = read_libsvm(path)
    assert matrix.toarray().tolist() == [[1, 0, 0, 0.5], [0, 0, 10, 0], [0, 0, 0, 0], [0, 2, 0, 0]]
    np.testing.assert_array_equal(table.numbers("target"), [1, -1, 2.5, np.nan])
    assert read_libsvm(path, 2)[0].toarray().tolist() == matrix.toarray()[:, :2].tolist()
    path.write_text("1 1:1\n1 2:0,5\n")
    with pytest.raises(ValueError, match=r"line 2 .* is not LIBSVM text"):
        read_libsvm(path)


def test_written_text_is_never_a_formula():
    columns = {"=name": ["=1+1", " @x", "-5", "a\r=b"], "n": [-1.5, np.nan, 0, 1], "at": DATES[[0, 0, 1, 1]]}
    assert list(csv.reader(io.StringIO(as_csv(columns), newline=""))) == [
        ["'=name", "n", "at"],
        ["'=1+1", "-1.5", "2024-03-13T09:05:00"],
        ["' @x", "", "2024-03-13T09:05:00"],
        ["-5", "0.0", "2024-04-02T17:30:00"],
        ["a\r=b", "1.0", "2024-04-02T17:30:00"],
    ]


def test_signs_truths_and_other_writers_habits(read):
    assert read('p\n"$1,339.5"\n-$2\n', ()).numbers("p").tolist() == [1339.5, -2]
    assert read("p;q\n24,2 %;TRUE\n3 %;false\n", ()).numbers("p").tolist() == [24.2, 3]
    assert read("p;q\n24,2 %;TRUE\n3 %;false\n", ()).numbers("q").tolist() == [1, 0]
    with pytest.raises(ValueError, match="'5%' in row 1 is not a number"):
        read("p\n0.05\n5%\n", ()).numbers("p")
    assert list(read('"a","b"\n"1",5,6\n"2",7,8\n"3",9,9\n', ()).columns) == ["a", "b"]
    assert read('"wind\nspeed",b\n1,2\n', ["wind speed"]).lines == [3]
    assert list(read(",a\n2019,1\n2020,2\n", ()).columns) == ["column 1", "a"]
