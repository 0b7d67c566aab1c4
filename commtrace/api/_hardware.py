from collections.abc import Mapping
from pathlib import Path

from commtrace.hardware.catalog import Catalog, load_catalog

CatalogSource = Catalog | str | Path | None


def hardware(catalog: CatalogSource = None, *, prices: Mapping[str, float] | None = None) -> Catalog:
    """The known GPUs, fabrics and prices.

    `catalog` is a TOML file of your own entries, and `prices` your quotes in dollars per GPU hour, by GPU.
    Every function that takes a `catalog` accepts the result.
    """
    known = catalog if isinstance(catalog, Catalog) else load_catalog(Path(catalog) if catalog else None)
    return known.with_prices(prices) if prices else known
