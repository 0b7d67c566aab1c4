"""For formats that are told by the shapes of their lines: from lines to records of a `kind`, `key` and `value`."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import polars as pl

NUMBER = r"[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"
RECORDS = pl.Schema(
    {"file": pl.UInt32, "line": pl.UInt32} | dict.fromkeys(("prefix", "kind", "key", "value"), pl.String)
)
# Megatron Bridge's settings, the longest that are known, take about 600.
_MOST_BODY_LINES = 4000


class Body(NamedTuple):
    """The lines that go on from a record's first, as those of a printed config do. They are its `value`."""

    lines: str  # Other output of the same process may come between them.
    end: str  # The last of them, or the first line that shows them to be over.


JSON_BODY = Body(r"^\s+\S|^\}", r"^\}")


class Shape(NamedTuple):
    kind: str
    markers: tuple[str, ...]  # Plain text, of which such a line holds at least one: far quicker to seek than a pattern.
    pattern: str  # With the groups `key` and `value`, where it has such.
    glued: bool = False  # Many ranks print it at once, so a line may hold several.
    body: Body | None = None


def markers_of(shapes: Sequence[Shape]) -> tuple[str, ...]:
    return tuple(marker for shape in shapes for marker in shape.markers)


def any_of(markers: Sequence[str]) -> str:
    return "|".join(map(re.escape, markers))


def records_in(block: pl.DataFrame, shapes: Sequence[Shape], lines: pl.DataFrame | None = None) -> pl.DataFrame:
    """In the order of their lines. `lines` are those of `block` that are worth a look, if not the marked ones."""
    if lines is None:
        lines = block.filter(pl.col("text").str.contains(any_of(markers_of(shapes))))
    found = (_records(block, lines, shape) for shape in shapes) if not lines.is_empty() else ()
    return pl.concat([pl.DataFrame(schema=RECORDS), *filter(len, found)]).sort("line", maintain_order=True)


def _records(block: pl.DataFrame, lines: pl.DataFrame, shape: Shape) -> pl.DataFrame:
    text = pl.col("text")
    if shape.markers:
        lines = lines.filter(text.str.contains_any(list(shape.markers)))
    if lines.is_empty():  # Compiling a pattern costs more than searching a short log.
        return lines
    lines = lines.with_columns(text.str.strip_chars_end()).filter(text.str.contains(shape.pattern))
    if shape.glued:
        lines = lines.with_columns(text.str.extract_all(shape.pattern)).explode("text")
    parts = {
        name: text.str.extract_groups(shape.pattern).struct[name] if f"(?<{name}>" in shape.pattern else pl.lit(None)
        for name in ("key", "value")
    }
    records = lines.select("file", "line", "prefix", kind=pl.lit(str(shape.kind)), **parts).cast(RECORDS)
    return _with_bodies(records, block, shape.body) if shape.body and len(records) else records


def _with_bodies(records: pl.DataFrame, block: pl.DataFrame, body: Body) -> pl.DataFrame:
    text, opened = pl.col("text"), pl.col("opened")
    ends = text.str.contains(body.end)
    bodies = (
        block.join_asof(
            records.select("prefix", opened="line"),
            left_on="line",
            right_on="opened",
            by="prefix",
            check_sortedness=False,
        )
        .filter(pl.col("line") > opened)
        .group_by("opened", maintain_order=True)
        .head(_MOST_BODY_LINES)
        .filter((ends.cum_sum() - ends).over("opened") == 0, text.str.contains(body.lines))
        .group_by(line=opened)
        .agg(value=text.str.join("\n"))
    )
    return records.drop("value").join(bodies, on="line", how="left", maintain_order="left")


def of_kind(records: pl.DataFrame, *kinds: str) -> pl.DataFrame:
    return records.filter(pl.col("kind").is_in(list(map(str, kinds))))


def values_of(records: pl.DataFrame, kind: str) -> pl.Series:
    return of_kind(records, kind)["value"].drop_nulls()


def latest_of(records: pl.DataFrame, kind: str) -> str:
    """For settings: a launch that was stopped before its first step may have printed others. Empty if there is none."""
    return next(iter(values_of(records, kind).tail(1)), "")


def by_key(records: pl.DataFrame, kind: str, keep: Literal["first", "last"] = "first") -> dict[str, str]:
    return dict(of_kind(records, kind).unique("key", keep=keep, maintain_order=True).select("key", "value").rows())


def number(text: pl.Expr) -> pl.Expr:
    """Null where a torn line leaves no number, or an absurd one."""
    value = text.cast(pl.Float64, strict=False)
    return pl.when(value.is_between(0, 1e15)).then(value)


def numbers_of(records: pl.DataFrame, kind: str) -> list[float]:
    return of_kind(records, kind).select(number(pl.col("value")).drop_nulls()).to_series().to_list()


def starts_after(records: pl.DataFrame, opening: Sequence[str], progress: str) -> list[int]:
    """The lines at which a job that had made `progress` starts again."""
    made_progress = pl.col("kind") == str(progress)
    signs = of_kind(records, *opening, progress)
    return signs.filter(~made_progress & made_progress.shift(fill_value=False))["line"].to_list()
