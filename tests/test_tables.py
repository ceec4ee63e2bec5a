"""A table reads the same however it was saved, or fails with the cause."""

import gzip

import numpy as np
import pytest

from jaxproc.tables import read_table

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
