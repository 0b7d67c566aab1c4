"""The transport that each process took between nodes, and the fabric that this shows."""

import re
from collections import Counter

import polars as pl

# "Channel 00/0 : 7[7] -> 8[0] [send] via NET/IB/3/GDRDMA", "... via NET/AWS Libfabric/0(1)/GDRDMA"
_CONNECTED = r" via NET/([^/]+)/"
# "Using network IB". Printed on one node too, where nothing then crosses it.
_LOADED = r"Using network (\S.*?)\s*$"
# "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/RoCE" lists every active port, and a connection gives the one it takes.
_PORT = r"\[([0-9]+)\]\S+/(IB|RoCE)\b"
_LINK_LAYERS = {"IB": "infiniband", "RoCE": "roce"}
# "NET/IB : GPU Direct RDMA Disabled for HCA 0 'mlx5_0'". The form with a distance is of one GPU and port alone.
_GPU_DIRECT = r"GPU Direct RDMA {}abled for HCA ([0-9]+)"
# A transport's name, a line that must stand beside it, and the fabric in the catalog.
_FABRICS = (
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
    disabled = text.str.extract(_GPU_DIRECT.format("Dis")).drop_nulls().n_unique()
    never_direct = (disabled >= text.str.count_matches(_PORT).max()) & (disabled > 0)
    never_direct &= ~text.str.contains(_GPU_DIRECT.format("En")).any()
    loaded = text.str.extract(_LOADED).drop_nulls().first().fill_null(pl.when(never_direct).then(pl.lit("IB")))
    found = setup.group_by("process").agg(
        transport=used if one_node else used.fill_null(loaded),
        gpu_direct=pl.when(connected.len() > 0)
        .then(text.str.contains("/GDRDMA", literal=True).any())
        .when(never_direct)
        .then(False),
    )
    return found.with_columns(gpu_direct=pl.when(pl.col("transport") == "Socket").then(False).otherwise("gpu_direct"))


def fabric_of(setup: pl.DataFrame, used: pl.Series) -> str | None:
    usual = pl.Series([name for name, _ in Counter(used.drop_nulls()).most_common(1)], dtype=pl.String)
    if usual.str.contains("^IB|RDMA").any():
        return _link_layer(setup["text"].unique())
    for transport, line, fabric in _FABRICS:
        if usual.str.contains(transport).any() and setup["text"].str.contains(line).any():
            return fabric
    return None


def _link_layer(texts: pl.Series) -> str | None:
    """That of most ports in use, or else of most that are listed."""
    ports = [port for text in texts.filter(texts.str.contains("NET/IB : Using ")) for port in re.findall(_PORT, text)]
    in_use = set(texts.str.extract(r" via NET/[^/]+/([0-9]+)").drop_nulls())
    layers = Counter(layer for index, layer in ports if index in in_use) or Counter(layer for _, layer in ports)
    return _LINK_LAYERS[max(sorted(layers), key=layers.__getitem__)] if layers else None
