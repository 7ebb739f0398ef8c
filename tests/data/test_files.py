import datetime

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

from growthmix.data.files import read
from growthmix.support.errors import DataError, DataWarning

CSV = "id,time,y,sex\n1,0,1.5,f\n1,1,,f\n2,0,-2.25,m\n2,1,1234.5,m\n"
EXPECTED = pd.DataFrame(
    {"id": [1, 1, 2, 2], "time": [0, 1, 0, 1], "y": [1.5, np.nan, -2.25, 1234.5], "sex": list("ffmm")}
)
SPACE_SEPARATED = CSV.replace(",,", ",.,").replace(",", "  ")


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, **options):
        (tmp_path / "d.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(tmp_path / "d.csv", **options)

    return read_content


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CSV, {}),
        ("\ufeff" + CSV.replace("\n", "\r\n"), {}),
        (CSV.replace(",", ";").replace(".", ","), {}),
        (CSV.replace(",", "\t"), {}),
        (CSV.replace(",", " , "), {}),
        (CSV.replace("\n", ",\n"), {}),
        (CSV.replace("\n2,0", "\n\n,,,\n  \n2,0"), {}),
        ("My study\n\nRows,4\n" + CSV, {}),
        ("sep=;\n" + CSV.replace(",", ";"), {}),
        (CSV.replace(",,", ",n/a,").replace("-", "\u2212"), {}),
        (CSV.replace(",,", ",-99.0,"), {"na": -99}),
        (CSV.replace(",,", ",refused,"), {"na": {"y": "refused"}}),
        (CSV.replace("1234.5", '"1,234.5"'), {"thousands": ","}),
        (CSV.replace("1234.5", '"1,234.5"'), {}),
        (CSV.replace(",", ";").replace(".", ",").replace("1234", "1.234"), {}),
        (CSV.replace(",", ";").replace(".", ",").replace("1234", "1\xa0234"), {}),
        (CSV.replace("sex\n", "sex\n,years,kg,\n"), {"skip": [2]}),
        (CSV.encode("utf-16"), {"encoding": "utf-16"}),
        (CSV.replace("sex", "gender"), {"names": "id time y sex"}),
        (SPACE_SEPARATED, {}),
        ("Title\n\n" + SPACE_SEPARATED.replace("\n", " \n  ").replace("\n  2  0", "\n\n2  0"), {}),
        (SPACE_SEPARATED.partition("\n")[2], {"names": "id time y sex"}),
        ("1 0\n1.5 f\n1,1,.,f\n2 0 -2.25\nm\n2 1 1234.5 m\n", {"names": "id time y sex", "format": "free"}),
    ],
)
def test_text_variants_parse_to_expected_frame(read_content, content, options):
    pd.testing.assert_frame_equal(read_content(content, **options), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("id,y\n", "no data"),
        (CSV.replace("-2.25", "low"), "line 4: 'low' in column 'y'"),
        ("Title\n\n" + CSV.replace("-2.25", "low"), "line 6: 'low'"),
        (CSV + "Total,,3,\n", r"line 6.*skip=\[6\]"),
        (CSV + "3,0,1,5,m\n", "line 6: 5 cells"),
        (CSV.replace("1,0,1.5", "1,0,1,5"), "line 2: 5 cells"),
        (SPACE_SEPARATED.replace(" . ", " "), "line 3: 3 cells"),
        (CSV + '3,0,1,"m\n', "quote"),
        (CSV.replace("1.5,f", "1.5,#REF!"), "line 2: '#REF!' in column 'sex' is a spreadsheet error"),
        ('id,y\n1,1.5\n2,"1,234"\n', "decimal= and thousands="),
        ("id;y;x\n1;1,5;2.5\n", "line 2: '1,5' in column 'y'"),
        (CSV.encode("utf-16"), "encoding='utf-16'"),
        (CSV.encode("utf-16-le"), "encoding="),
        (CSV.replace("time", "y"), "two columns named 'y'"),
        ("id;y\n1;1,234\n2;2,500\n", "decimal=',' or thousands=','"),
        ("id;y\n1;1.234\n2;250\n", "decimal='.' or thousands='.'"),
        ("id,y\n1.23457E+17,1\n1.23458E+17,2\n", "rounded"),
        ("id,site\n1,Köln\n".encode("cp1252"), "encoding='cp1252'"),
    ],
)
def test_invalid_or_ambiguous_files_are_rejected(read_content, content, message):
    with pytest.raises(DataError, match=message):
        read_content(content)


@pytest.mark.parametrize("name", ["id", "code"])
@pytest.mark.parametrize("ids", [["007", "07", "7"], ["9007199254740993", "9999999999999999999", "1"]])
@pytest.mark.parametrize("blank_line", ["", "\n"])
def test_ids_are_kept_exactly(read_content, name, ids, blank_line):
    frame = read_content(f"{name},y\n" + "".join(f"{i},1\n{blank_line}" for i in ids))
    assert frame[name].astype(str).tolist() == ids


def test_ids_are_neither_merged_nor_recoded(read_content):
    assert read_content("id,y\n1.1,1\n1.10,2\n").id.tolist() == ["1.1", "1.10"]
    assert read_content("id,y\n99,99\n2,1\n", na=99).isna().sum().tolist() == [0, 1]


def test_column_types_are_inferred(read_content):
    frame = read_content("wave,when,ok,2001\n01,2020-01-31,TRUE,1\n02,2020-02-29,,2\n")
    assert frame.wave.tolist() == [1, 2]
    assert frame.when.dt.day.tolist() == [31, 29]
    assert frame.ok.dtype == "boolean"
    assert frame["2001"].tolist() == [1, 2]


def test_headerless_file_keeps_first_row(read_content):
    with pytest.warns(DataWarning, match="names="):
        assert read_content("1 2\n3 4\n").to_dict("list") == {"V1": [1, 3], "V2": [2, 4]}


def test_inapplicable_options_are_rejected(read_content):
    for options in ({"sheet": 1}, {"na": {"yy": 9}}, {"names": "a b"}):
        with pytest.raises(DataError, match=next(iter(options))):
            read_content(CSV, **options)


def test_sheet_is_selected_and_uncalculated_formula_is_rejected(tmp_path):
    path = tmp_path / "d.xlsx"
    with pd.ExcelWriter(path) as workbook:
        pd.DataFrame({"notes": ["simulated"]}).to_excel(workbook, sheet_name="about", index=False)
        EXPECTED.to_excel(workbook, sheet_name="data", index=False, startrow=2, startcol=1)
    pd.testing.assert_frame_equal(read(path), EXPECTED)
    workbook = openpyxl.load_workbook(path)
    workbook.copy_worksheet(workbook["data"])["D4"] = "=1+1"
    workbook.save(path)
    with pytest.raises(DataError, match="sheet="):
        read(path)
    with pytest.raises(DataError, match="cell D4"):
        read(path, sheet=3)


def test_spss_labels_and_missing_ranges_are_applied(tmp_path):
    frame = pd.DataFrame({"id": [1, 2, 3], "g": [1, 0, 9], "y": [1, 5, 99]})
    labels = {"g": {0: "girl", 1: "boy"}, "y": {1: "never"}}
    pyreadstat.write_sav(
        frame, tmp_path / "d.sav", variable_value_labels=labels, missing_ranges={"g": [9], "y": [99]}
    )
    result = read(tmp_path / "d.sav")
    assert result.g.cat.categories.tolist() == ["girl", "boy"]
    assert result.g.cat.codes.tolist() == [1, 0, -1]
    np.testing.assert_array_equal(result.y, [1, 5, np.nan])
    np.testing.assert_array_equal(read(tmp_path / "d.sav", labels=False).g, [1, 0, np.nan])


@pytest.mark.parametrize(
    ("suffix", "write"),
    [("dta", pyreadstat.write_dta), ("xpt", pyreadstat.write_xport), ("parquet", pd.DataFrame.to_parquet)],
)
def test_binary_formats_round_trip(tmp_path, suffix, write):
    path = tmp_path / f"d.{suffix}"
    write(EXPECTED, path)
    pd.testing.assert_frame_equal(read(path), EXPECTED)
    path.write_bytes(b"damaged")
    with pytest.raises(DataError, match="cannot be read"):
        read(path)


def test_reference_files_match_independent_parsers(reference):
    files = reference / "files"
    curran = read(files / "CurranData.sav")
    assert curran.anti3.max() < 99
    assert set(curran.kidgen) == {"girl", "boy"}
    ptsd = read(files / "PTSD.dat", names="gender tvlo W1-W8 pain", na=-999)
    raw = np.loadtxt(files / "PTSD.dat")
    np.testing.assert_allclose(ptsd, np.where(raw == -999, np.nan, raw))
    nlsy = read(files / "nlsy_math_long_R.dat", header=False)
    np.testing.assert_allclose(nlsy, np.genfromtxt(files / "nlsy_math_long_R.dat"))
    np.testing.assert_allclose(read(files / "wisc3raw.csv"), pd.read_csv(files / "wisc3raw.csv"))


def test_id_option_prevents_recoding_and_rounding(tmp_path):
    path = tmp_path / "long.csv"
    path.write_text("person,y\n1.10,1\n1.1,999\n999,3\n")
    frame = read(path, id="person", na=[999])
    assert list(frame["person"]) == ["1.10", "1.1", "999"]
    assert list(frame["y"].isna()) == [False, True, False]


@pytest.mark.parametrize("name", ["time", "month", "visit_no", "t"])
@pytest.mark.parametrize("times", [(0, 3, 6, 9), (0, 1, 2, 9)])
def test_na_list_preserves_valid_times_and_ids(read_content, name, times):
    rows = "".join(f"{subject},{time},9,{subject}\n" for subject in (8, 9) for time in times)
    frame = read_content(f"id,{name},y,age\n{rows}", na=[9])
    assert frame.isna().sum().to_dict() == {"id": 0, name: 0, "y": 8, "age": 4}


def test_na_list_masks_codes_outside_the_range_of_times(read_content):
    frame = read_content("id,age\n1,7\n1,8\n2,7\n2,-99\n3,999\n3,8\n", na=[-99, 999])
    np.testing.assert_array_equal(frame["age"], [7, 8, 7, np.nan, np.nan, 8])
    assert read_content("id,time\n1,0\n1,9\n", na={"time": 9})["time"].count() == 1


def test_unvalidated_columns_are_returned_as_text(read_content):
    content = "id;y;crp;note;note\n1;1,5;<0.5;a;b\n2;2,5;1.2;#REF!;c\n"
    assert read_content(content, validate="id y").to_dict("list") == {
        "id": [1, 2],
        "y": [1.5, 2.5],
        "crp": ["<0.5", "1.2"],
        "note": ["a", "#REF!"],
    }


def test_decimal_mark_is_inferred_after_the_sampled_rows(read_content):
    content = "id;y\n" + "1;2\n" * 400
    assert read_content(content + "2;2,5\n")["y"].iloc[-1] == 2.5
    with pytest.raises(DataError, match=r"line 402.*thousands="):
        read_content(content + "2;1.234\n")


@pytest.fixture
def read_worksheet(tmp_path):
    def read_worksheet(rows, merged=(), formats=None, **options):
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        for cell_range in merged:
            workbook.active.merge_cells(cell_range)
        for address, number_format in (formats or {}).items():
            workbook.active[address].number_format = number_format
        workbook.save(tmp_path / "d.xlsx")
        return read(tmp_path / "d.xlsx", **options)

    return read_worksheet


def test_merged_ranges_are_filled_and_a_merged_title_is_skipped(read_worksheet):
    rows = [["Trial"], ["id", "time", "y"], ["a", 0, 1.5], [None, 1, 2.5], ["b", 0, 3], [None, 1, 4]]
    frame = read_worksheet(rows, merged=["A1:C1", "A3:A4", "A5:A6"])
    assert frame.to_dict("list") == {"id": list("aabb"), "time": [0, 1, 0, 1], "y": [1.5, 2.5, 3, 4]}


def test_workbook_error_cells_are_rejected_unless_declared_missing(read_worksheet):
    rows = [["id", "arm", "y"], [1, "drug", "#N/A"], [2, "#DIV/0!", 3]]
    with pytest.raises(DataError, match="line 3: '#DIV/0!' in column 'arm'"):
        read_worksheet(rows)
    assert read_worksheet(rows, na="#DIV/0!").count().tolist() == [2, 1, 1]


def test_workbook_cells_keep_their_types(read_worksheet):
    rows = [
        ["id", "y", "dose", 0.25, "elapsed"],
        [7, 5, "none", 1.234, datetime.time(6)],
        [12, 11, 0.1 + 0.2, 1 / 3, datetime.timedelta(hours=30)],
        [13, 12, "none", 2, None],
    ]
    frame = read_worksheet(rows, formats={"A2": "000", "A3": "000", "A4": "000", "B2": "00", "B3": "00"})
    assert frame["id"].tolist() == ["007", "012", "013"]
    assert frame["y"].tolist() == [5, 11, 12]
    assert frame["dose"].tolist() == ["none", "0.3", "none"]
    assert frame["0.25"].tolist() == [1.234, 1 / 3, 2]
    np.testing.assert_array_equal(frame["elapsed"] / pd.Timedelta(hours=1), [6, 30, np.nan])


def test_uncalculated_formula_is_accepted_in_an_unvalidated_column(read_worksheet):
    assert read_worksheet([["id", "y", "z"], [1, 2, "=B2"], [2, 3, "=B3"]], validate="y")["y"].sum() == 5


@pytest.mark.parametrize(
    ("suffix", "write"),
    [("dta", pyreadstat.write_dta), ("sav", pyreadstat.write_sav), ("xpt8", pyreadstat.write_xport)],
)
def test_dates_round_trip(tmp_path, suffix, write):
    dates = [datetime.date(1955, 3, 1), datetime.date(2024, 2, 29)]
    moments = [datetime.datetime(2020, 1, 31, 13, 30), datetime.datetime(1999, 12, 31, 23, 59, 59)]
    write(pd.DataFrame({"born": dates, "seen": moments}), tmp_path / f"d.{suffix}")
    frame = read(tmp_path / f"d.{suffix}")
    assert (frame["born"].dt.date.tolist(), frame["seen"].tolist()) == (dates, moments)


def test_spss_durations_and_distant_dates_are_exact(tmp_path):
    frame = pd.DataFrame({"wait": [3600.0, 49 * 3600, np.nan], "due": [0, 4e11, np.nan]})
    pyreadstat.write_sav(frame, tmp_path / "d.sav", variable_format={"wait": "TIME8", "due": "ADATE10"})
    result = read(tmp_path / "d.sav")
    np.testing.assert_array_equal(result["wait"].dt.total_seconds(), frame["wait"])
    np.testing.assert_array_equal((result["due"] - result["due"][0]).dt.total_seconds(), frame["due"])


def test_stata_floats_keep_single_precision(tmp_path):
    frame = pd.DataFrame({"id": [2**24 + 2, 2**24 + 4], "small": [1, 2], "y": [-9.99, 2.5]}, dtype=np.float32)
    frame.to_stata(tmp_path / "d.dta", write_index=False)
    result = read(tmp_path / "d.dta", na=-9.99)
    assert result.dtypes.tolist() == [np.float32, np.int64, np.float32]
    assert result["y"].isna().tolist() == [True, False]


def test_value_labels_are_recorded_and_matched_by_na(tmp_path):
    labels = {"y": {-7: "Refused"}, "smoke": {0: "no", 1: "yes", 8: "Refused"}}
    frame = pd.DataFrame({"y": [3, -7, 5], "smoke": [1, 0, 8]})
    pyreadstat.write_sav(frame, tmp_path / "d.sav", variable_value_labels=labels)
    assert read(tmp_path / "d.sav").attrs == {"value_labels": labels}
    result = read(tmp_path / "d.sav", na=["refused"])
    np.testing.assert_array_equal(result["y"], [3, np.nan, 5])
    assert result["smoke"].cat.categories.tolist() == ["no", "yes"]


@pytest.mark.parametrize("date_format", ["%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"])
def test_unambiguous_dates_are_parsed(read_content, date_format):
    dates = [datetime.date(2021, 3, 4), datetime.date(2021, 11, 25)]
    content = "id,seen\n" + "".join(f"1,{date:{date_format}}\n" for date in dates)
    assert read_content(content)["seen"].dt.date.tolist() == dates


def test_ambiguous_dates_stay_text(read_content):
    assert read_content("id,seen\n1,03/04/2021\n")["seen"].tolist() == ["03/04/2021"]


def test_invalid_cell_after_the_sampled_rows_is_reported(read_content):
    content = "id,y,code\n" + "1,2.5,a\n" * 400
    with pytest.raises(DataError, match="line 402: 'high' in column 'y'"):
        read_content(content + "2,high,b\n")
    assert read_content(content + "2,high,b\n3,,c\n", na="high")["y"].count() == 400


@pytest.mark.parametrize("content", [",id,y\n0,7,2.5\n1,8,3\n", '"id" "y"\n"0" 7 2.5\n"1" 8 3\n'])
def test_unnamed_index_column_is_accepted(read_content, content):
    assert read_content(content).to_dict("list") == {"V1": [0, 1], "id": [7, 8], "y": [2.5, 3]}


def test_id_option_identifies_a_header_with_numeric_names(read_content):
    assert list(read_content("child,0,6\na,2,3\nb,1,1\n", id="child")) == ["child", "0", "6"]
