from collections.abc import Mapping
from pathlib import Path

from commtrace.hardware.catalog import Catalog, load_catalog
from commtrace.runtime.values import parse_path

CatalogSource = Catalog | str | Path | None
Prices = Mapping[str, float | str] | None


def hardware(catalog: CatalogSource = None, *, prices: Prices = None) -> Catalog:
    """The known GPUs, fabrics and prices.

    `catalog` is a TOML file of your own entries, and `prices` your quotes in dollars per GPU hour, by GPU.
    Every function that takes a `catalog` accepts the result.
    """
    known = catalog if isinstance(catalog, Catalog) else load_catalog(parse_path(catalog) if catalog else None)
    return known.with_prices(prices) if prices else known
