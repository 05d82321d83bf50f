"""TensorFlow's DataType enum, and the names that the graph uses for it."""

from __future__ import annotations

# In the enum's order. Where TensorFlow's name differs from ours, it follows the slash.
_DTYPES = """
    unknown/invalid float32/float float64/double int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8 qint32
    bfloat16 qint16 quint16 uint16 complex128 float16/half resource variant uint32 uint64 float8_e5m2 float8_e4m3fn
    float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2fnuz int4 uint4 int2 uint2 float4_e2m1fn
"""
_REFERENCE = 100  # added to a dtype's number for a reference to a TF1 variable
_SPELLINGS = [word.split("/") for word in _DTYPES.split()]

NUMBERS = {names[0]: number for number, names in enumerate(_SPELLINGS)}
ENUM_NAMES = {number: f"DT_{names[-1].upper()}" for number, names in enumerate(_SPELLINGS)}
ENUM_NAMES |= {number + _REFERENCE: f"{name}_REF" for number, name in ENUM_NAMES.items() if number}
_NAMES = {number + offset: name for name, number in NUMBERS.items() for offset in (0, _REFERENCE)}


def dtype_of(number: int) -> str:
    return _NAMES.get(number, "unknown")
