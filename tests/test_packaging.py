import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    markers = (path for top in ("commtrace", "parsers", "replay") for path in (ROOT / top).rglob("__init__.py"))
    found = {".".join(path.parent.relative_to(ROOT).parts).removeprefix("commtrace.") for path in markers}
    assert {name.removeprefix("commtrace.") for name in listed} == found
