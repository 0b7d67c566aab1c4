"""The documented commands run, print what the docs show, and the docs' links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from commtrace.cli import QUESTIONS, main
from commtrace.trace.facts import FACT_NAMES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# A command, and after a prompt its output up to the end of the block.
COMMAND = re.compile(
    rf"^(?:\$ (commtrace .*)\n((?:(?!```|\$ ).*\n)*)| *(commtrace (?:{'|'.join(main.list_commands(None))}) .*))",
    re.MULTILINE,
)


def documented_commands():
    for page in PAGES:
        for prompted, output, bare in COMMAND.findall(page.read_text().replace("\\\n", "")):
            command = prompted or bare
            yield pytest.param(command, output, id=f"{page.stem}: {command[10:70]}")


@pytest.fixture
def beside_samples(tmp_path, monkeypatch, samples):
    (tmp_path / "sample_logs").symlink_to(samples)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("command", "shown"), list(documented_commands()))
def test_a_documented_command_prints_what_is_shown(cli, beside_samples, command, shown):
    printed = cli.run(*shlex.split(command, comments=True)[1:])
    assert printed.exit_code == 0, printed.stderr
    lines = {line.strip() for line in printed.output.splitlines()} | {"...", ""}
    assert [line for line in shown.splitlines() if line.strip() not in lines] == []


def test_the_library_example_runs(beside_samples, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "library.md").read_text(), re.DOTALL)
    exec(example, {})
    assert re.search(r"all_gather.*h100 \d\.\d\d s a step", capsys.readouterr().out, re.DOTALL)


def test_the_documented_run_description_and_catalog_open(cli, write):
    description, catalog = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "inputs.md").read_text(), re.DOTALL)
    paths = write(description, "run.toml"), write(catalog, "catalog.toml")
    result = cli.json("replay", paths[0], "--catalog", paths[1], "--gpu", "h100-nvl")
    assert result["step_s"] > result["measured_step_s"] == 14.66


def test_the_help_and_the_readme_group_every_command_alike():
    assert sorted(name for names in QUESTIONS.values() for name in names) == main.list_commands(None)
    assert [question for question in QUESTIONS if question not in (ROOT / "README.md").read_text()] == []


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in PAGES) < 20_000


def test_every_command_and_fact_is_documented():
    readme, inputs = (ROOT / "README.md").read_text(), "".join(page.read_text() for page in PAGES)
    assert [name for name in main.list_commands(None) if f"`{name}" not in readme] == []
    assert [name for name in FACT_NAMES if not re.search(f"`{name}[`=]", inputs)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
