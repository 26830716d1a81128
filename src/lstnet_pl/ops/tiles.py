"""A Numba type for a block of float32 vector registers, so that kernels are vectorised by construction.

A tile is ROWS vectors of LANES numbers. `+`, `-`, `*` and `/` work on tiles and scalars, and fuse into FMAs. Memory is
addressed in elements from the start of a contiguous array, with no bounds check. `rows` says where each of a tile's
rows lies relative to `at`: an integer is a stride, and an int64 array gives the offsets.

Numba's cache notices changes to a kernel's own file only: delete `__pycache__` after editing this one.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_FEATURES = binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
# Three tiles of sums and their operands must fit the registers: 32 under AVX-512, else 16.
LANES, ROWS = (16, 8) if "+avx512f" in _FEATURES else (8, 4) if "+avx" in _FEATURES else (4, 4)

_I32 = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_TILE = ir.ArrayType(_VECTOR, ROWS)


class _TileType(types.Type):
    pass


@register_model(_TileType)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _TILE)


_tile = _TileType("tile")


def _join(builder: Any, vectors: Iterable[Any]) -> Any:
    return cgutils.pack_array(builder, list(vectors))


def _repeat(builder: Any, scalar: Any) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    first = builder.insert_element(blank, scalar, _I32(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_I32, LANES), None))


def _vectors(context: Any, builder: Any, kind: Any, value: Any) -> list[Any]:
    if kind == _tile:
        return cgutils.unpack_tuple(builder, value)
    return [_repeat(builder, context.cast(builder, value, kind, types.float32))] * ROWS


def _addresses(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Where each row starts, for a call whose arguments begin (array, at, rows)."""
    (array_type, _, rows_type), (array, at, rows) = signature.args[:3], args[:3]
    first = builder.gep(context.make_array(array_type)(context, builder, array).data, [at])
    if isinstance(rows_type, types.Array):
        table = context.make_array(rows_type)(context, builder, rows).data
        return [builder.gep(first, [builder.load(builder.gep(table, [_I32(row)]))]) for row in range(ROWS)]
    return [builder.gep(first, [builder.mul(rows, rows.type(row))]) for row in range(ROWS)]


def _first_lanes(builder: Any, count: Any) -> Any:
    lanes = ir.Constant(ir.VectorType(_I32, LANES), list(range(LANES)))
    return builder.icmp_signed("<", lanes, _repeat(builder, builder.trunc(count, _I32)))


def _masked(builder: Any, verb: str, address: Any, count: Any, vector: Any) -> Any:
    """Load or store the first `count` lanes. A load takes its other lanes from `vector`."""
    place = [builder.bitcast(address, _VECTOR.as_pointer()), _I32(4), _first_lanes(builder, count)]
    result, args = (_VECTOR, [*place, vector]) if verb == "load" else (ir.VoidType(), [vector, *place])
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.{verb}.v{LANES}f32.p0"), args
    )


@intrinsic
def full(typing: Any, value: Any) -> Any:
    """A tile of one number."""
    return _tile(value), lambda context, builder, _, args: _join(builder, _vectors(context, builder, value, args[0]))


@intrinsic
def spread(typing: Any, array: Any, at: Any, rows: Any) -> Any:
    """Read one number per row, and repeat it across the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _join(
            builder, (_repeat(builder, builder.load(p)) for p in _addresses(context, builder, signature, args))
        )

    return _tile(array, types.intp, rows), emit


@intrinsic
def load(typing: Any, array: Any, at: Any, rows: Any, count: Any) -> Any:
    """Read the first `count` lanes of each row; the others are zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = _addresses(context, builder, signature, args)
        return _join(builder, (_masked(builder, "load", p, args[3], _VECTOR(None)) for p in addresses))

    return _tile(array, types.intp, rows, types.intp), emit


def _writer(add: bool) -> Any:
    def write(typing: Any, array: Any, at: Any, rows: Any, count: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            for p, vector in zip(_addresses(context, builder, signature, args), cgutils.unpack_tuple(builder, args[4])):
                if add:  # Row by row, so that rows with one address all count.
                    vector = builder.fadd(vector, _masked(builder, "load", p, args[3], _VECTOR(None)))
                _masked(builder, "store", p, args[3], vector)

        return types.void(array, types.intp, rows, types.intp, _tile), emit

    return intrinsic(write)


store = _writer(add=False)
accumulate = _writer(add=True)


@intrinsic
def store_transposed(typing: Any, array: Any, at: Any, stride: Any, value: Any) -> Any:
    """Write LANES rows of ROWS numbers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def shuffled(a: Any, b: Any, order: list[int]) -> Any:
            return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(order)), order))

        vectors, half = cgutils.unpack_tuple(builder, args[3]), LANES // 2
        zips = [[side * LANES + low + i for i in range(half) for side in (0, 1)] for low in (0, half)]
        for _ in range(ROWS.bit_length() - 1):  # Interleaving the halves this often reads the tile column by column.
            vectors = [shuffled(a, b, order) for a, b in zip(vectors, vectors[ROWS // 2 :]) for order in zips]
        first = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        for lane in range(LANES):
            number, start = divmod(lane * ROWS, LANES)
            column = shuffled(vectors[number], vectors[number], list(range(start, start + ROWS)))
            address = builder.gep(first, [builder.mul(args[2], args[2].type(lane))])
            builder.store(column, builder.bitcast(address, column.type.as_pointer()), align=4)

    return types.void(array, types.intp, types.intp, _tile), emit


def _elementwise(instruction: Callable[..., Any]) -> Any:
    def apply(typing: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pairs = zip(_vectors(context, builder, a, args[0]), _vectors(context, builder, b, args[1]))
            return _join(builder, (instruction(builder, x, y) for x, y in pairs))

        return _tile(a, b), emit

    return intrinsic(apply)


# A comparison with NaN is false, so both of these keep a NaN in `x`.
at_most = _elementwise(lambda builder, x, limit: builder.select(builder.fcmp_ordered(">", x, limit), limit, x))
at_least = _elementwise(lambda builder, x, limit: builder.select(builder.fcmp_ordered("<", x, limit), limit, x))
where_positive = _elementwise(
    lambda builder, test, x: builder.select(builder.fcmp_ordered("<=", test, _VECTOR(None)), _VECTOR(None), x)
)


def _define(instruction: str, *operators: Any) -> None:
    apply = _elementwise(lambda builder, x, y: getattr(builder, instruction)(x, y, flags=["contract"]))
    for symbol in operators:
        overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _tile in (a, b) else None)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub)
_define("fmul", operator.mul)
_define("fdiv", operator.truediv)


@intrinsic
def two_rows(typing: Any, value: Any) -> Any:
    """The first two rows, and zeros for the others, which are then never computed."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _join(builder, [*cgutils.unpack_tuple(builder, args[0])[:2], *[_VECTOR(None)] * (ROWS - 2)])

    return _tile(_tile), emit


# Only AVX-512 counts the bits of whole words. Other vector units count bytes best, which soon overflow.
_COUNTED, MOST_COUNTS = (32, 1 << 19) if "+avx512vpopcntdq" in _FEATURES else (8, 31)
_WORDS, _COUNTS = ir.VectorType(_I32, LANES), ir.VectorType(ir.IntType(_COUNTED), 32 * LANES // _COUNTED)


@intrinsic
def count_differing(typing: Any, counts: Any, a: Any, b: Any) -> Any:
    """Add to `counts` the bits in which `a` and `b` differ. After at most MOST_COUNTS calls, pass them to `widen`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.ctpop.v{_COUNTS.count}i{_COUNTED}"
        count = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_COUNTS, [_COUNTS]), name)
        rows = zip(*([builder.bitcast(v, _COUNTS) for v in cgutils.unpack_tuple(builder, arg)] for arg in args))
        sums = (builder.add(sums, builder.call(count, [builder.xor(x, y)])) for sums, x, y in rows)
        return _join(builder, (builder.bitcast(vector, _VECTOR) for vector in sums))

    return _tile(_tile, _tile, _tile), emit


@intrinsic
def widen(typing: Any, counts: Any) -> Any:
    """Each lane's count, as a number."""

    def total(builder: Any, vector: Any) -> Any:
        words = builder.bitcast(vector, _WORDS)
        for shift, mask in [(8, 0x00FF00FF), (16, 0xFFFF)] if _COUNTED == 8 else []:
            halves = words, builder.lshr(words, _WORDS([shift] * LANES))
            words = builder.add(*(builder.and_(half, _WORDS([mask] * LANES)) for half in halves))
        return builder.sitofp(words, _VECTOR)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _join(builder, (total(builder, vector) for vector in cgutils.unpack_tuple(builder, args[0])))

    return _tile(_tile), emit


@intrinsic
def mark_signs(typing: Any, words: Any, at: Any, rows: Any, count: Any, first: Any, value: Any) -> Any:
    """In each row's 32-bit word, set bit `first + lane` for those of the first `count` lanes that are at least 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for p, vector in zip(_addresses(context, builder, signature, args), cgutils.unpack_tuple(builder, args[5])):
            signs = builder.and_(builder.fcmp_ordered(">=", vector, _VECTOR(None)), _first_lanes(builder, args[3]))
            bits = builder.shl(
                builder.zext(builder.bitcast(signs, ir.IntType(LANES)), _I32), builder.trunc(args[4], _I32)
            )
            builder.store(builder.or_(builder.load(p), bits), p)

    return types.void(words, types.intp, rows, types.intp, types.intp, _tile), emit
