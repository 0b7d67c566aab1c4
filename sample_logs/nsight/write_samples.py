"""Writes the synthetic exports in this folder. Their tables are Nsight Systems'; all of their times are made up."""

import contextlib
import gzip
import sqlite3
from pathlib import Path

_NAMES = (
    "sm90_xmma_gemm_bf16",
    "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgs)",
    "cudaLaunchKernel_v7000",
)
_TABLES = """
CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, streamId, correlationId, globalPid, demangledName);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
CREATE TABLE NVTX_EVENTS (start, end, text, textId, globalTid);
CREATE TABLE TARGET_INFO_GPU (id, name);
CREATE TABLE TARGET_INFO_SYSTEM_ENV (name, value);
INSERT INTO TARGET_INFO_GPU VALUES (0, 'NVIDIA H100 80GB HBM3'), (1, 'NVIDIA H100 80GB HBM3');
INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES ('DeviceEnvironment', 'EXAMPLE_TOKEN=synthetic-secret');
"""
_SUMMARY = f"""\
Time (%),Total Time (ns),Instances,Avg (ns),Med (ns),Min (ns),Max (ns),StdDev (ns),Name
70.0,420000000,6,70000000.0,70000000.0,60000000,80000000,10954451.2,{_NAMES[0]}
30.0,180000000,6,30000000.0,30000000.0,20000000,40000000,10954451.2,{_NAMES[1]}
"""
_MS = 10**6


def database() -> bytes:
    """Three steps of 100 ms on two GPUs. They compute for 60 and 80 ms, and then all-reduce for 20."""
    with contextlib.closing(sqlite3.connect(":memory:")) as export:
        export.executescript(_TABLES)
        export.executemany("INSERT INTO StringIds VALUES (?, ?)", enumerate(_NAMES))
        for device, compute_ms in enumerate((60, 80)):
            process = (100 + device) << 24
            for step in range(3):
                began = (100 * step + 1) * _MS
                mark = (began, began + 100 * _MS, f"step {step}", process + 1)
                export.execute("INSERT INTO NVTX_EVENTS VALUES (?, ?, ?, NULL, ?)", mark)
                for name, (start_ms, end_ms) in enumerate(((0, compute_ms), (compute_ms, 100))):
                    call = 2 * step + name
                    kernel = (began + start_ms * _MS, began + end_ms * _MS, device, 7 + name, call, process, name)
                    export.execute("INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (?, ?, ?, ?, ?, ?, ?)", kernel)
                    launch = (began + 10 * name, began + 10 * name + 5, process + 1, call)
                    export.execute("INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (?, ?, ?, ?, 2)", launch)
        export.commit()
        return export.serialize()


if __name__ == "__main__":
    Path(__file__).with_name("synthetic_2gpu.sqlite.gz").write_bytes(gzip.compress(database(), mtime=0))
    Path(__file__).with_name("synthetic_kernel_summary.csv").write_text(_SUMMARY)
