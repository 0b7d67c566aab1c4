import pytest

from commtrace.runtime.errors import InputError
from commtrace.runtime.files import read_csv, read_toml, replacing


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(write):
    path = write("old", "report.html")
    with pytest.raises(KeyboardInterrupt), replacing(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


def test_a_folder_is_replaced_whole(write):
    folder = write("stale", "trace/old.parquet").parent
    with replacing(folder) as temporary:
        temporary.mkdir()
        (temporary / "new.parquet").touch()
    assert [path.name for path in folder.parent.rglob("*")] == ["trace", "new.parquet"]


def test_a_path_that_cannot_be_written_is_named(write):
    with pytest.raises(InputError, match="cannot write"), replacing(write("a file") / "inside") as temporary:
        temporary.write_text("")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_toml_opens_however_an_editor_saved_it(write, encoding):
    text = "# caf\u00e9\r\ngpu = \u201ch100\u201d\r\ngpus = 8\r\n"
    assert read_toml(write(text.encode(encoding))) == {"gpu": "h100", "gpus": 8}


@pytest.mark.parametrize(
    "text", ["gpu,gpus\nh100,8\n", "sep=;\r\n GPU ; gpus;\r\nh100;8;\r\n;;\r\n", 'gpu\tgpus\n"h100"\t8']
)
def test_csv_opens_however_a_spreadsheet_saved_it(write, text):
    assert [row for _, row in read_csv(write(text))] == [{"gpu": "h100", "gpus": "8"}]


def test_a_csv_row_with_too_many_cells_is_named(write):
    with pytest.raises(InputError, match="line 3: more cells"):
        read_csv(write("gpu,gpus\nh100,8\nh100,1,024\n"))
