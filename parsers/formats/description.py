"""Run descriptions: run facts as flat TOML, for a run whose log is lost or that has not been made yet."""

import re

from commtrace.parsers.assume.configs import facts_in_config, json_in
from commtrace.parsers.combine.merge import concatenate
from commtrace.parsers.contract import FileFormat, ReadOptions
from commtrace.parsers.formats.saved import with_known_framework
from commtrace.parsers.io.sources import HEAD_BYTES, Source
from commtrace.parsers.jobs.clues import Clues, Standing, fact_claims
from commtrace.runtime.errors import InputError, blaming, check_version
from commtrace.runtime.files import decode_text, parse_toml
from commtrace.trace.facts import FACT_NAMES, Facts, Origin
from commtrace.trace.model import Input, Trace
from commtrace.trace.vocabulary import facts_from

FORMAT_VERSION = 1

# gpus = 64
_ASSIGNMENT = re.compile(r"\s*\"?([\w-]+)\"?\s*=")
_MODEL_KEY = re.compile(r'"(?:model_type|num_hidden_layers)"\s*:')


def described_facts(text: str, name: str) -> Facts:
    document = parse_toml(text, name)
    check_version(document.pop("version", FORMAT_VERSION), FORMAT_VERSION, "run descriptions", name)
    with blaming(name):
        if not document:
            raise InputError("it states no fact; write key = value, or leave it out")
        return facts_from(document)


def _detect(source: Source) -> bool:
    """Mostly assignments of known facts. A typo must reach the reader, which names it."""
    # A shell script or a list of settings that merely lies in a folder can read alike.
    if len(source.head) >= HEAD_BYTES or not (source.named or source.path.suffix.lower() == ".toml"):
        return False
    if config := json_in(decode_text(source.head)):  # A Hugging Face config.json describes a model.
        return source.named and _MODEL_KEY.search(config) is not None
    lines = [line for line in map(str.strip, decode_text(source.head).splitlines()) if line and line[0] != "#"]
    keys = [match[1].lower().replace("-", "_") for line in lines if (match := _ASSIGNMENT.match(line))]
    return 2 * sum(key in (*FACT_NAMES, "version") for key in keys) >= len(lines) > 0


def _read(source: Source, options: ReadOptions) -> list[Trace]:
    text = decode_text(source.head)
    facts = facts_in_config(config, source.name) if (config := json_in(text)) else described_facts(text, source.name)
    return [with_known_framework(Trace.of(facts, inputs=[Input(source.name, (FORMAT.name,))]), source)]


def _clues(trace: Trace, source: Source) -> Clues:
    claims = fact_claims(trace.facts, Origin.ASSUMED)
    claims |= {("described", name): value for name, value in trace.facts.known().items()}
    # It has no steps, but is no failed attempt either.
    return Clues(claims, has_steps=True, standing=Standing.DESCRIPTION)


FORMAT: FileFormat = FileFormat("run description", _detect, _read, lambda traces, _: concatenate(traces), _clues)
