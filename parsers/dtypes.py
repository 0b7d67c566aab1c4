"""Sizes as logs spell them: PyTorch's data types under each name that its tools print, and units of bytes."""

from functools import cache

# c10/core/ScalarType.h: the enumerator, the C++ type (as GCC and Clang spell it) and the names in `torch`.
_NAMES = {
    1: "bool, byte, char, signed char, unsigned char, int8, uint8, int8_t, uint8_t, qint8, quint8, bits8",
    2: "half, float16, fp16, bfloat16, bf16, short, short int, short unsigned int, unsigned short, int16, uint16",
    4: "float, float32, fp32, int, unsigned int, int32, uint32, qint32, complexhalf, complex32, chalf, complex<half>",
    8: "double, float64, long, long int, long long, long unsigned int, unsigned long, int64, uint64, int64_t, "
    "complexfloat, complex64, cfloat, complex<float>",
    16: "complexdouble, complex128, cdouble, complex<double>",
}
_BYTES = {name: size for size, names in _NAMES.items() for name in names.split(", ")}
_PRECISIONS = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32"}
# DeepSpeed and AICB label powers of 1024 so.
UNIT_BYTES = {unit: 1024**power for power, unit in enumerate(("B", "KB", "MB", "GB", "TB"))}
# They print two decimals, so 1.00 MB may be this far off.
SIZE_ROUNDING = 0.005


def precision_of(name: str | None) -> str | None:
    """The run fact for `torch.bfloat16`, `float16` or `fp32`."""
    plain = (name or "").removeprefix("torch.")
    return plain if plain in _PRECISIONS.values() else _PRECISIONS.get(plain)


@cache
def element_bytes(name: str) -> int | None:
    """The size of one `Float`, `c10::BFloat16`, `torch.half` or `long int`. None for what is no tensor's type."""
    plain = name.strip().lower().replace("c10::", "").removeprefix("torch.").removeprefix("at::")
    # Every float8 variant takes one byte, and float4 is packed two to an element of one byte.
    return 1 if plain.startswith(("float8", "float4")) else _BYTES.get(plain)
