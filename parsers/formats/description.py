"""Run descriptions: run facts as flat TOML, for a run whose log is lost or that has not been made yet."""

import re

from commtrace.parsers.contract import FileFormat, ReadOptions
from commtrace.parsers.merge import concatenate
from commtrace.parsers.sources import HEAD_BYTES, Source
from commtrace.runtime.errors import blaming, check_version
from commtrace.runtime.files import decode_text, parse_toml
from commtrace.trace.facts import FACT_NAMES, Facts
from commtrace.trace.model import Input, Trace
from commtrace.trace.vocabulary import facts_from

FORMAT_VERSION = 1

# gpus = 64
_ASSIGNMENT = re.compile(r"\s*\"?([\w-]+)\"?\s*=")


def described_facts(text: str, name: str) -> Facts:
    document = parse_toml(text, name)
    check_version(document.pop("version", FORMAT_VERSION), FORMAT_VERSION, "run descriptions", name)
    with blaming(name):
        return facts_from(document)


def _detect(source: Source) -> bool:
    """Mostly assignments of known facts. A typo must reach the reader, which names it."""
    if len(source.head) >= HEAD_BYTES:
        return False
    lines = [line for line in map(str.strip, decode_text(source.head).splitlines()) if line and line[0] != "#"]
    keys = [match[1].lower().replace("-", "_") for line in lines if (match := _ASSIGNMENT.match(line))]
    return 2 * sum(key in (*FACT_NAMES, "version") for key in keys) >= len(lines) > 0


def _read(source: Source, options: ReadOptions) -> Trace:
    facts = described_facts(decode_text(source.head), source.name)
    return Trace.of(facts, inputs=[Input(source.name, (FORMAT.name,))])


FORMAT: FileFormat = FileFormat("run description", _detect, _read, lambda traces, _: concatenate(traces[::-1]))
