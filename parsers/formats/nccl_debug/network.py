"""The transport that each process took between nodes, and the fabric that this shows."""

from collections import Counter

import polars as pl

# "Channel 00/0 : 7[7] -> 8[0] [send] via NET/IB/3/GDRDMA", "... via NET/AWS Libfabric/0(1)/GDRDMA"
_CONNECTED = r" via NET/([^/]+)/"
# "Using network IB". Printed on one node too, where nothing then crosses it.
_LOADED = r"Using network (\S.*?)\s*$"
# A transport's name, a line that must stand beside it, and the fabric in the catalog.
_FABRICS = (
    ("^IB|RDMA", r"NET/IB : Using .*/RoCE", "roce"),
    ("^IB|RDMA", r"NET/IB : Using \[0\]mlx\S+/IB", "infiniband"),
    ("Libfabric|OFI", r"Selected [Pp]rovider is efa", "efa"),
    ("Libfabric|OFI", r"Selected [Pp]rovider is cxi", "slingshot"),
    ("FasTrak", "", "tcpxo"),
    ("TCPX", "", "tcpx"),
    ("Socket", "", "ethernet"),
)


def transports(setup: pl.DataFrame, one_node: bool) -> pl.DataFrame:
    """Each `process` with its `transport` and `gpu_direct`."""
    text = pl.col("text")
    connected = text.str.extract(_CONNECTED).drop_nulls()
    # One connection over sockets holds up a whole ring, so it is the one to report.
    used = connected.sort_by(connected == "Socket").last()
    found = setup.group_by("process").agg(
        transport=used if one_node else used.fill_null(text.str.extract(_LOADED).drop_nulls().first()),
        gpu_direct=pl.when(connected.len() > 0).then(text.str.contains("/GDRDMA", literal=True).any()),
    )
    return found.with_columns(gpu_direct=pl.when(pl.col("transport") == "Socket").then(False).otherwise("gpu_direct"))


def fabric_of(setup: pl.DataFrame, used: pl.Series) -> str | None:
    usual = pl.Series([name for name, _ in Counter(used.drop_nulls()).most_common(1)], dtype=pl.String)
    for transport, line, fabric in _FABRICS:
        if usual.str.contains(transport).any() and setup["text"].str.contains(line).any():
            return fabric
    return None
