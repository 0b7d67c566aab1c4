"""Text that is fit to forward: without folders, passwords or tokens, and on request without the names of files."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any, TypeVar

import msgspec

Record = TypeVar("Record")

_SUFFIXES = (".log", ".out", ".err", ".txt", ".json", ".gz", ".zst", ".csv", ".toml", ".et", ".parquet")
_HIDDEN = "[hidden]"
# s3://key:secret@bucket/runs/x.bin?token=1
_URL = re.compile(r"\b[a-zA-Z][\w+.-]{0,30}://(?:\S*@)?[^\s/?#]*(?P<path>[^\s?#]*)\S*")
_SECRET_WORD = r"(?:passw(?:or)?d|passphrase|secret|credentials?|(?:api|access|private|secret)[_-]?key)"
_SECRETS = re.compile(
    # HF_TOKEN=x, password: x, "token": "x", --api-key x, Bearer x
    rf"(?P<key>(?:{_SECRET_WORD}|token|\bpwd)[\"']?\s?=\s?|(?:{_SECRET_WORD}|[_\"'-]token)[\"']?:(?!:)\s?"
    rf"|--[\w-]{{0,40}}(?:{_SECRET_WORD}|token) |\bbearer |\bauthorization: basic )(?:\"[^\"]*\"|'[^']*'|[^\s,;&]+)"
    # me:x@host, and tokens that their issuers mark
    r"|(?<![\w.-])[\w.-]+:[^\s:@/]+(?=@\w)"
    r"|\b(?-i:hf_[A-Za-z0-9]{20,}|gh[pousr]_\w{20,}|sk-[\w-]{20,}|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]+\.[\w-]+\.[\w-]+)",
    re.IGNORECASE,
)
# /data/jane doe/, ~/runs/ or C:\runs\ before any name, and runs/old/ before a file's; never the slash in GB/s or a/b.
_FOLDERS = re.compile(
    r"(?<![\w/.)<])(?:(?:~\w*|\.{1,2})?/(?:[^\s/,;]+/|[^\s/,;.]+(?: [^\s/,;]+){1,2}/)+|[A-Za-z]:\\(?:[^\\:\n]+\\)+)"
    r"|(?<![\w/.-])(?:[\w.-]+/)+(?=[\w.-]+\.[a-z]\w{0,10}\b)"
)


def without_secrets(text: str) -> str:
    """Of a path or a URL only the last name is kept."""
    text = _URL.sub(lambda url: PurePath(url["path"]).name or _HIDDEN, text) if "://" in text else text
    return _FOLDERS.sub("", _SECRETS.sub(lambda secret: (secret["key"] or "") + _HIDDEN, text))


def replaced(text: str, replacements: Mapping[str, str]) -> str:
    """Only whole names are replaced, the longest first, so that node1 does not change node12."""
    if not (names := sorted((name for name in replacements if name and name in text), key=len, reverse=True)):
        return text
    pattern = f"(?<![A-Za-z0-9])(?:{'|'.join(map(re.escape, names))})(?![A-Za-z0-9])"
    return re.sub(pattern, lambda match: replacements[match[0]], text)


class Redaction:
    """Knows the files that a command read, since no pattern can tell where a name with spaces ends.

    Anonymous files are numbered, as a file's name can hold a host's that the input states nowhere else.
    """

    def __init__(self, files: Iterable[str | Path | None], anonymize: bool = False) -> None:
        self.anonymize = anonymize
        paths = {str(file): Path(file) for file in files if file}
        numbers: dict[Path, int] = {}
        self._names = {}
        for spelling, path in paths.items():
            number = numbers.setdefault(path.absolute(), len(numbers) + 1)
            self._names[spelling] = _numbered(path, number) if anonymize else path.name
        self._spellings: dict[str, str] = {}
        for spelling, path in paths.items():
            self._spellings |= {f"{path.parent}/": "", str(path.parent): "the input"} if len(path.parts) > 2 else {}
            self._spellings |= {path.name: self._names[spelling]}
        # A bare word, as in `traces`, may just be that word.
        self._spellings = {old: new for old, new in (self._spellings | self._names).items() if not old.isalpha()}
        self._spellings.pop("-", None)

    def file(self, path: str) -> str:
        return self._names.get(path) or self.text(path)

    def text(self, text: str) -> str:
        return without_secrets(replaced(text, self._spellings))

    def message(self, text: str) -> str:
        """As `text`, for a warning, in which even a bare word that names a file means that file."""
        return self.text(replaced(text, self._spellings | self._names))

    def record(self, record: Record) -> Record:
        """`record` with every text in it redacted, at any depth."""
        done: dict[str, str] = {}

        def redacted(text: str) -> str:
            return done.get(text) or done.setdefault(text, self.file(text) if "/" in text else self.text(text))

        result: Record = with_texts(record, redacted)
        return result


def _numbered(path: PurePath, number: int) -> str:
    return f"input-{number}" + "".join(suffix for suffix in path.suffixes if suffix in _SUFFIXES)


def with_texts(value: Any, rewrite: Callable[[str], str]) -> Any:
    """`value` with each text in it rewritten. Keys and members of enums stay."""
    if type(value) is str:
        return rewrite(value)
    if type(value) in (list, tuple):
        return type(value)(with_texts(item, rewrite) for item in value)
    if isinstance(value, tuple):
        return type(value)(*(with_texts(item, rewrite) for item in value))
    if isinstance(value, dict):
        return {key: with_texts(item, rewrite) for key, item in value.items()}
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.replace(value, **with_texts(msgspec.structs.asdict(value), rewrite))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return dataclasses.replace(value, **with_texts(fields, rewrite))
    return value
