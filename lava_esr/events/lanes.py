"""Moving 16 events at a time between their packed records and vectors of `lava_esr.native.simd`.

numba does not vectorise records of 13 bytes. As in `simd`, indices are not checked.
"""

from itertools import accumulate
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lava_esr.native.simd import VectorType

LANES = 16
FIELD_TYPES = (types.int64, types.int16, types.int16, types.int8)
_WIDTHS = [field.bitwidth // 8 for field in FIELD_TYPES]
*_OFFSETS, _EVENT_BYTES = accumulate(_WIDTHS, initial=0)
# For each field, where the bytes of its lanes lie among the bytes of LANES events.
_PLACES = [
    [lane * _EVENT_BYTES + offset + byte for lane in range(LANES) for byte in range(width)]
    for offset, width in zip(_OFFSETS, _WIDTHS, strict=True)
]


def _bytes(count: int) -> Any:
    return ir.VectorType(ir.IntType(8), count)


def _pick(builder: Any, first: Any, second: Any, places: list[int]) -> Any:
    """The bytes at `places` of two vectors laid end to end."""
    return builder.shuffle_vector(
        first, second, ir.Constant(ir.VectorType(ir.IntType(32), len(places)), places)
    )


def _events_at(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _bytes(LANES * _EVENT_BYTES).as_pointer())


@intrinsic
def load_fields(_: Any, events: Any, index: Any) -> Any:
    """The t, x, y and p of `events[index : index + LANES]`, as four vectors."""
    fields = types.Tuple([VectorType(field, LANES) for field in FIELD_TYPES])

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        records = builder.load(_events_at(context, builder, signature, arguments), align=1)
        vectors = [
            builder.bitcast(_pick(builder, records, records, places), context.get_value_type(field))
            for field, places in zip(fields, _PLACES, strict=True)
        ]
        return context.make_tuple(builder, fields, vectors)

    return fields(events, types.int64), emit


@intrinsic
def store_fields(_: Any, events: Any, index: Any, t: Any, x: Any, y: Any, p: Any) -> Any:
    """The reverse of `load_fields`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        size = LANES * _EVENT_BYTES
        records = ir.Constant(_bytes(size), None)
        for vector, places in zip(arguments[2:], _PLACES, strict=True):
            field = builder.bitcast(vector, _bytes(len(places)))
            padded = _pick(builder, field, field, [byte % len(places) for byte in range(size)])
            merged = [size + places.index(byte) if byte in places else byte for byte in range(size)]
            records = _pick(builder, records, padded, merged)
        builder.store(records, _events_at(context, builder, signature, arguments), align=1)

    return types.void(events, types.int64, t, x, y, p), emit


def _load_lanes(context: Any, builder: Any, kind: Any, column: Any, index: Any) -> Any:
    array = context.make_array(kind)(context, builder, column)
    vector = ir.VectorType(context.get_data_type(kind.dtype), LANES)
    if kind.layout == "C":
        return builder.load(builder.bitcast(builder.gep(array.data, [index]), vector.as_pointer()), align=1)
    values = ir.Constant(vector, None)
    for lane in range(LANES):
        place = builder.add(index, index.type(lane))
        value = builder.load(cgutils.get_item_pointer(context, builder, kind, array, [place]), align=1)
        values = builder.insert_element(values, value, ir.IntType(32)(lane))
    return values


def _to_integers(builder: Any, values: Any, bits: int) -> tuple[Any, Any]:
    """Floats as integers, and the lanes that this changed."""
    low, high = (ir.Constant(values.type, [sign * 2.0 ** (bits - 1)] * LANES) for sign in (-1, 1))
    inside = builder.and_(builder.fcmp_ordered("<", low, values), builder.fcmp_ordered("<", values, high))
    safe = builder.select(inside, values, ir.Constant(values.type, None))
    whole = builder.fptosi(safe, ir.VectorType(ir.IntType(bits), LANES))
    return whole, builder.fcmp_unordered("!=", builder.sitofp(whole, values.type), values)


@intrinsic
def load_whole(_: Any, column: Any, index: Any, dtype: Any) -> Any:
    """`column[index : index + LANES]` as signed integers of `dtype`, and the lanes that this changed."""
    result = types.Tuple([VectorType(dtype.instance_type, LANES), VectorType(types.boolean, LANES)])
    bits, signed = dtype.instance_type.bitwidth, getattr(column.dtype, "signed", True)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = _load_lanes(context, builder, column, *arguments[:2])
        zero, changed = (ir.Constant(context.get_value_type(part), None) for part in result)
        if isinstance(column.dtype, types.Float):
            values, changed = _to_integers(builder, values, max(bits, 32))  # AVX2 converts to 32 bits only
        extend = builder.sext if signed else builder.zext
        if values.type.element.width < bits:
            return context.make_tuple(builder, result, [extend(values, zero.type), changed])
        whole = builder.trunc(values, zero.type)
        changed = builder.or_(changed, builder.icmp_signed("!=", extend(whole, values.type), values))
        if not signed:
            changed = builder.or_(changed, builder.icmp_signed("<", whole, zero))
        return context.make_tuple(builder, result, [whole, changed])

    return result(column, types.int64, dtype), emit


@intrinsic
def load_rounded(_: Any, column: Any, index: Any, factor: Any) -> Any:
    """`rint(column[index : index + LANES] * factor)` as int64, and the lanes that do not fit."""
    result = types.Tuple([VectorType(types.int64, LANES), VectorType(types.boolean, LANES)])

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = _load_lanes(context, builder, column, *arguments[:2])
        values = ir.Constant(ir.VectorType(ir.DoubleType(), LANES), None)
        for lane in map(ir.IntType(32), range(LANES)):  # LLVM joins these into one operation
            value = context.cast(builder, builder.extract_element(given, lane), column.dtype, types.float64)
            values = builder.insert_element(values, builder.fmul(value, arguments[2]), lane)
        shape = ir.FunctionType(values.type, [values.type])
        rint = cgutils.get_or_insert_function(builder.module, shape, f"llvm.rint.v{LANES}f64")
        return context.make_tuple(builder, result, _to_integers(builder, builder.call(rint, [values]), 64))

    return result(column, types.int64, types.float64), emit
