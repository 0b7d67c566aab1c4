"""Which GPU kernels communicate, and what their names say of the operation."""

import re
from collections.abc import Callable, Sequence
from functools import cache

from commtrace.runtime.errors import UsageError
from commtrace.trace.operations import Op, op_from_name

_EXPERT_LIBRARY = r"(?:dpsk::ep|deep_ep|hybrid_ep)::(?:\w+::)*"
_COMM_KERNELS = (
    r"^(?:void )?(?:\w+::)*(?:nccl|rccl|msccl)\w*Kernel",  # ncclDevKernel_Generic, void rcclGenericKernel<1>
    r"(?:multimem|one_shot|two_shot)_(?:all_reduce|all_gather|reduce_scatter)",  # PyTorch's symmetric memory
    r"cross_device_reduce|allreduce_fusion_kernel|quickreduce::allreduce",  # vLLM and FlashInfer
    # DeepEP 1 and 2, and HybridEP. Their layouts and epilogues stay on the GPU, and so are compute.
    rf"{_EXPERT_LIBRARY}(?:\w*(?:dispatch|combine)(?:_impl|_kernel)?\b|cached_notify)",
    r"userbuffers_\w+|kuserbuffers_(?:push|pull)",  # Transformer Engine's tensor-parallel overlap
)


def comm_kernel_test(patterns: Sequence[str]) -> Callable[[str], bool]:
    try:
        compiled = [re.compile(pattern) for pattern in (*_COMM_KERNELS, *patterns)]
    except re.error as error:
        raise UsageError(f"the kernel pattern {error.pattern!r} is not a regular expression ({error})") from error
    return cache(lambda name: any(pattern.search(name) for pattern in compiled))


def op_of_kernel(name: str) -> Op:
    """NCCL runs all-to-all and, in some versions, everything else under the name SendRecv."""
    head = name.replace("(anonymous namespace)", "").partition("(")[0].partition("<")[0]
    if re.search(_EXPERT_LIBRARY, head) and "notify" not in head:
        return Op.ALL_TO_ALL
    guess = Op.ALL_REDUCE if "cross_device_reduce" in head else op_from_name(head)
    return Op.OTHER if guess == Op.SEND_RECV else guess
