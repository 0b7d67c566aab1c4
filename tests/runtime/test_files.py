import pytest

from commtrace.runtime.errors import InputError
from commtrace.runtime.files import parse_csv, read_toml


def rows_of(text):
    return [row for _, row in parse_csv(text, "plans.csv", {"gpu", "gpus"}.__contains__).rows]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_toml_opens_however_an_editor_saved_it(write, encoding):
    text = "# caf\u00e9\r\ngpu = \u201ch100\u201d\r\ngpus = 8\r\n"
    assert read_toml(write(text.encode(encoding))) == {"gpu": "h100", "gpus": 8}


@pytest.mark.parametrize(
    "text",
    [
        "gpu,gpus\nh100,8\n",
        "sep=;\r\n GPU ; gpus;\r\nh100;8;\r\n;;\r\n",
        'gpu\tgpus\n"h100"\t8',
        "Our plans, March,\n\ngpu,gpus\nh100,8\n",
        "# gpu, then gpus\ngpu,gpus\n#b200,4\nh100,8\n",
    ],
)
def test_csv_opens_however_a_spreadsheet_saved_it(text):
    assert rows_of(text.replace("\r", "")) == [{"gpu": "h100", "gpus": "8"}]


def test_a_csv_row_with_too_many_cells_is_named():
    with pytest.raises(InputError, match="line 3: more cells"):
        rows_of("gpu,gpus\nh100,8\nh100,1,024\n")


def test_a_row_whose_label_starts_with_a_hash_is_no_comment():
    assert rows_of("name,gpu\n#1,h100\n# a remark\n") == [{"name": "#1", "gpu": "h100"}]
