"""A writer replaces only a file of its own kind."""

import pytest

import growthmix as gm

WRITERS = {
    ".json": lambda fit, path: fit.save(path),
    ".html": lambda fit, path: fit.report(path),
    ".csv": gm.export,
    ".md": gm.export,
    ".tex": gm.export,
}
OTHER_CONTENTS = [
    b"id,time,y\n1,0,2.5\n",
    b'"id","time","y"\r\n1,0,2.5\r\n',
    b"id,estimate\r\n1,2\r\n",
    b'{"id": [1], "y": [2.5]}',
    b"<!DOCTYPE html><h1>Notes</h1>",
    b"| a |\n|---|\n| 1 |\n\nDiscussion of the table.\n",
    b"\\documentclass{article}\n",
    b"\\begin{tabular}{l}\n\\toprule\na \\\\\n\\bottomrule\n\\end{tabular}\nDiscussion.\n",
    b"\x89\xff\x00",
]


@pytest.fixture(scope="module")
def fit():
    return gm.fit("y ~ time", gm.example_data(30))


@pytest.mark.parametrize("suffix", WRITERS)
def test_other_files_are_not_replaced(fit, suffix, tmp_path):
    path = tmp_path / f"data{suffix}"
    for content in OTHER_CONTENTS:
        path.write_bytes(content)
        with pytest.raises(gm.GrowthMixError, match="never overwritten"):
            WRITERS[suffix](fit, path)
        assert path.read_bytes() == content


@pytest.mark.parametrize("suffix", WRITERS)
def test_empty_files_and_previous_outputs_are_replaced(fit, suffix, tmp_path):
    path = tmp_path / f"output{suffix}"
    path.touch()
    WRITERS[suffix](fit, path)
    previous = path.read_bytes()
    WRITERS[suffix](fit.update("y ~ time + (1 | id)"), path)
    assert path.read_bytes() != previous


def test_exported_tables_replace_each_other(fit, tmp_path):
    path = tmp_path / "table.csv"
    for table in (fit, fit.posterior, fit.fixef(), fit.varcorr(), fit.fitted(), fit.fitted() + 1):
        assert gm.export(table, path) == path.read_bytes().decode()


def test_a_link_to_a_data_file_is_not_replaced(fit, tmp_path):
    (tmp_path / "data.csv").write_text("id,y\n")
    (tmp_path / "fit.json").symlink_to(tmp_path / "data.csv")
    with pytest.raises(gm.GrowthMixError, match="not a saved fit"):
        fit.save(tmp_path / "fit.json")
