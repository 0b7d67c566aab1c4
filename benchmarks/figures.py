"""Runs benchmarks, and puts what they print into docs/figures.md. `refit.py` writes that page's accuracy tables.

python benchmarks/figures.py [NAME...]
"""

import re
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
PAGE = FOLDER.with_name("docs") / "figures.md"
COMMANDS = {
    "collectives": "collective_accuracy.py pooled",
    "logs": "text_logs.py",
    "traces": "profiler_traces.py",
    "engine": "engine.py",
    "contention": "contention.py",
    "planning": "planning.py speed networks picks",
    "fleet": "fleet.py",
}


def write_page(**blocks: str) -> None:
    text = PAGE.read_text(encoding="utf-8")
    for name, content in blocks.items():
        text = re.sub(f"(<!-- {name} -->\n).*?(<!-- end -->)", rf"\1\n{content}\n\n\2", text, flags=re.DOTALL)
    PAGE.write_text(text, encoding="utf-8")


def write_output(name: str, printed: str) -> None:
    write_page(**{name: f"```text\n$ python benchmarks/{COMMANDS[name]}\n{printed.strip()}\n```"})


if __name__ == "__main__":
    for name in sys.argv[1:] or COMMANDS:
        # A benchmark that misses its target fails, and its figures stand all the same.
        done = subprocess.run([sys.executable, *COMMANDS[name].split()], cwd=FOLDER, stdout=subprocess.PIPE, text=True)
        write_output(name, done.stdout)
