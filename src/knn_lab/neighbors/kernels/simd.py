"""A small DSL for explicit SIMD code, since numba does not auto-vectorize these loops reliably.

A function decorated with `@simd_intrinsic` runs once, at compile time, and each operation on an
`IRValue` emits one LLVM instruction. LLVM splits the vectors to fit the CPU's register width.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

F32, F64, I32, I64 = ir.FloatType(), ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_CPU_FEATURES = getattr(config, "CPU_FEATURES", None)
_CPU_FEATURES = get_host_cpu_features() if _CPU_FEATURES is None else _CPU_FEATURES
HAS_AVX512, HAS_AVX2 = "+avx512f" in _CPU_FEATURES, "+avx2" in _CPU_FEATURES
LANES = 16 if HAS_AVX512 else 8  # 32-bit values per register


def _make_operator(float_opcode: str, integer_opcode: str) -> Callable[..., IRValue]:
    def emit(self: IRValue, other: Any) -> IRValue:
        instruction = getattr(self.llvm, float_opcode if self.is_float else integer_opcode)
        return self.wrap(instruction(self.raw, self.broadcast_like(other).raw))

    return emit


def _make_comparison(predicate: str) -> Callable[..., IRValue]:
    def emit(self: IRValue, other: Any) -> IRValue:
        instruction = self.llvm.fcmp_ordered if self.is_float else self.llvm.icmp_signed
        return self.wrap(instruction(predicate, self.raw, self.broadcast_like(other).raw))

    return emit


class IRValue:
    """A scalar, a vector or a pointer in the emitted code. A scalar has `lanes` = 0."""

    size: IRValue  # of the pointer to an array argument: the number of elements

    def __init__(self, llvm: Any, raw: Any) -> None:
        self.llvm, self.raw = llvm, raw
        self.lanes = raw.type.count if isinstance(raw.type, ir.VectorType) else 0
        self.dtype = raw.type.element if self.lanes else raw.type
        self.is_float = self.dtype in (F32, F64)

    __add__ = _make_operator("fadd", "add")
    __sub__ = _make_operator("fsub", "sub")
    __mul__ = _make_operator("fmul", "mul")
    __truediv__ = _make_operator("fdiv", "sdiv")
    __and__ = _make_operator("", "and_")
    __or__ = _make_operator("", "or_")
    __lshift__ = _make_operator("", "shl")
    __rshift__ = _make_operator("", "lshr")
    __lt__, __le__, __gt__, __ge__ = map(_make_comparison, ["<", "<=", ">", ">="])
    equals = _make_comparison("==")

    def wrap(self, raw: Any) -> IRValue:
        return IRValue(self.llvm, raw)

    def broadcast_like(self, other: Any) -> IRValue:
        """Convert a Python number or a scalar `IRValue` to this value's dtype and lane count."""
        if not isinstance(other, IRValue):
            constants = [other] * self.lanes if self.lanes else other
            return self.wrap(ir.Constant(self.raw.type, constants))
        return other if other.lanes else other.astype(self.dtype).broadcast(self.lanes)

    def broadcast(self, lanes: int) -> IRValue:
        return IRBuilder(self.llvm).vector([self]).shuffle([0] * lanes) if lanes else self

    def shuffle(self, lane_indices: Any, other: IRValue | None = None) -> IRValue:
        """Select lanes by index. Those of `other` are numbered after this value's."""
        indices = ir.Constant(ir.VectorType(I32, len(lane_indices)), list(lane_indices))
        return self.wrap(self.llvm.shuffle_vector(self.raw, (other or self).raw, indices))

    def lane_indices(self) -> IRValue:
        return self.wrap(ir.Constant(ir.VectorType(I32, self.lanes), list(range(self.lanes))))

    def astype(self, dtype: Any) -> IRValue:
        """Convert each lane. Integers are zero-extended."""
        if dtype == self.dtype:
            return self
        if self.is_float:
            opcode = {F32: "fptrunc", F64: "fpext"}.get(dtype, "fptosi")
        elif dtype in (F32, F64):
            opcode = "sitofp"
        else:
            opcode = "zext" if dtype.width > self.dtype.width else "trunc"
        return self.wrap(getattr(self.llvm, opcode)(self.raw, _make_type(dtype, self.lanes)))

    def view(self, dtype: Any) -> IRValue:
        return self.wrap(self.llvm.bitcast(self.raw, _make_type(dtype, self.lanes)))

    def to_bitmask(self) -> IRValue:
        """Pack a boolean vector into an int64 whose bit i is lane i."""
        return self.wrap(self.llvm.bitcast(self.raw, ir.IntType(self.lanes))).astype(I64)

    def count_trailing_zeros(self) -> IRValue:
        return self.call("cttz", self.wrap(cgutils.false_bit))

    def where(self, condition: IRValue, other: Any) -> IRValue:
        return self.wrap(self.llvm.select(condition.raw, self.raw, self.broadcast_like(other).raw))

    def maximum(self, other: Any) -> IRValue:
        return self.where(self > other, other)

    def minimum(self, other: Any) -> IRValue:
        return self.where(self < other, other)

    def multiply_add(self, factor: Any, addend: Any) -> IRValue:
        """Return self * factor + addend, fused where the CPU supports it."""
        return self.call("fmuladd", self.broadcast_like(factor), self.broadcast_like(addend))

    def compress(self, mask: IRValue) -> IRValue:
        """Move the lanes that `mask` selects to the front. Needs AVX2, and LANES 32-bit lanes."""
        if HAS_AVX512:
            return self.call("x86.avx512.mask.compress", self, mask)
        table = self.llvm.module.globals.get("compress_permutations")
        if table is None:
            is_skipped = ~np.arange(256)[:, None] >> np.arange(8) & 1
            lanes = is_skipped.argsort(stable=True).ravel().tolist()
            content = ir.Constant(ir.ArrayType(I32, len(lanes)), lanes)
            table = cgutils.global_constant(self.llvm, "compress_permutations", content)
        indices = self.wrap(table).view(I32.as_pointer()).load(mask.to_bitmask() * 8, 8)
        arguments = [self.view(I32).raw, indices.raw]
        return self.wrap(self._call_llvm("x86.avx2.permd", indices.raw.type, arguments)).view(
            self.dtype
        )

    def multiply_add_pairs(self, other: IRValue) -> IRValue:
        """Read each int32 lane as two int16 and return the sum of their products (x86 pmaddwd)."""

        def unpack(value: IRValue) -> IRValue:
            narrow = self.llvm.bitcast(value.raw, _make_type(ir.IntType(16), 2 * self.lanes))
            return self.wrap(self.llvm.sext(narrow, _make_type(I32, 2 * self.lanes)))

        products = unpack(self) * unpack(self.broadcast_like(other))
        even, odd = (products.shuffle(range(start, products.lanes, 2)) for start in (0, 1))
        return even + odd

    def reduce(self, combine: Callable[..., IRValue] = operator.add, lanes: int = 0) -> IRValue:
        """Reduce pairwise to `lanes` lanes. The order is fixed, so every CPU rounds identically."""
        if self.lanes == lanes:
            return self
        if self.lanes == 1:
            return self.wrap(self.llvm.extract_element(self.raw, I32(0)))
        half = self.lanes // 2
        combined = combine(self.shuffle(range(half)), self.shuffle(range(half, 2 * half)))
        return combined.reduce(combine, lanes)

    def call(self, name: str, *operands: IRValue) -> IRValue:
        """Apply the LLVM intrinsic `name` to this value and `operands`."""
        return self._call_overloaded(name, [self.raw, *(operand.raw for operand in operands)])

    def _call_overloaded(self, name: str, arguments: list[Any], suffix: str = "") -> IRValue:
        type_name = (f"v{self.lanes}" if self.lanes else "") + self.dtype.intrinsic_name
        return self.wrap(self._call_llvm(f"{name}.{type_name}{suffix}", self.raw.type, arguments))

    def _call_llvm(self, name: str, return_type: Any, arguments: list[Any]) -> Any:
        signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.llvm.module, signature, f"llvm.{name}")
        return self.llvm.call(function, arguments)

    def load(self, index: Any = 0, lanes: int = 0) -> IRValue:
        """Load the element at `index` of this pointer, or a vector of `lanes` elements."""
        return self.wrap(self.llvm.load(self._get_address(index, lanes), align=4))

    def masked_load(self, index: IRValue, mask: IRValue) -> IRValue:
        """Load the lanes that `mask` selects; the others are zero and their memory is not read."""
        zeros = self.wrap(ir.Constant(ir.VectorType(self.raw.type.pointee, mask.lanes), None))
        arguments = [self._get_address(index, mask.lanes), I32(4), mask.raw, zeros.raw]
        return zeros._call_overloaded("masked.load", arguments, ".p0")

    def store(self, value: IRValue, index: Any = 0) -> None:
        self.llvm.store(value.raw, self._get_address(index, value.lanes), align=4)

    def prefetch(self, index: IRValue) -> None:
        """Prefetch the element at `index` into the L2 cache. An out-of-bounds index is safe."""
        address = self.llvm.bitcast(self._get_address(index, 0), I32.as_pointer())
        self._call_llvm("prefetch.p0", ir.VoidType(), [address, I32(0), I32(2), I32(1)])

    def _get_address(self, index: Any, lanes: int) -> Any:
        offset = index.astype(I64).raw if isinstance(index, IRValue) else I64(index)
        address = self.llvm.gep(self.raw, [offset])
        if not lanes or isinstance(self.raw.type.pointee, ir.VectorType):
            return address
        return self.llvm.bitcast(address, _make_type(self.raw.type.pointee, lanes).as_pointer())


class IRBuilder:
    """Emits constants, variables and control flow."""

    def __init__(self, llvm: Any) -> None:
        self.llvm = llvm

    def constant(self, value: float, dtype: Any = I64, lanes: int = 0) -> IRValue:
        return IRValue(self.llvm, dtype(value)).broadcast(lanes)

    def vector(self, scalars: list[IRValue]) -> IRValue:
        raw = ir.Constant(ir.VectorType(scalars[0].dtype, len(scalars)), None)
        for lane, scalar in enumerate(scalars):
            raw = self.llvm.insert_element(raw, scalar.raw, I32(lane))
        return IRValue(self.llvm, raw)

    def variable(self, initial: IRValue) -> IRValue:
        """Return a pointer to a mutable value, which LLVM promotes to registers."""
        pointer = initial.wrap(cgutils.alloca_once(self.llvm, initial.raw.type))
        self.llvm.store(initial.raw, pointer.raw)
        return pointer

    def if_then(self, condition: IRValue) -> Any:
        return self.llvm.if_then(condition.raw)

    @contextmanager
    def loop(self, count: IRValue) -> Iterator[IRValue]:
        with cgutils.for_range(self.llvm, count.astype(I64).raw) as loop:
            yield count.wrap(loop.index)

    @contextmanager
    def loop_set_bits(self, bitmask: IRValue) -> Iterator[tuple[IRValue, IRValue]]:
        """Loop over the set bits in ascending order, yielding (iteration, bit index)."""
        remaining = self.variable(bitmask)
        with self.loop(bitmask.call("ctpop")) as i:
            yield i, remaining.load().count_trailing_zeros()
            remaining.store(remaining.load() & (remaining.load() - 1))


def simd_intrinsic(return_type: Any = types.void) -> Callable[..., Any]:
    """Make `emit(builder, *arguments)` callable from kernels as `emit(*arguments)`.

    An array argument must be C-contiguous and arrives as a pointer to its first element. A named
    tuple arrives as a namespace of its fields.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, llvm: Any, signature: Any, arguments: Any) -> Any:
            def wrap(numba_type: Any, raw: Any) -> Any:
                if hasattr(numba_type, "fields"):
                    values = map(wrap, numba_type, cgutils.unpack_tuple(llvm, raw), strict=True)
                    return SimpleNamespace(**dict(zip(numba_type.fields, values, strict=True)))
                if not isinstance(numba_type, types.Array):
                    return IRValue(llvm, raw)
                array = context.make_array(numba_type)(context, llvm, raw)
                pointer = IRValue(llvm, array.data)
                pointer.size = IRValue(llvm, array.nitems)
                return pointer

            value = emit(IRBuilder(llvm), *map(wrap, signature.args, arguments, strict=True))
            return context.get_dummy_value() if value is None else value.raw

        @functools.wraps(emit)
        def resolve_types(_: Any, *argument_types: Any) -> Any:
            return return_type(*argument_types), generate

        return intrinsic(resolve_types)

    return decorate


def allocate_aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Return an uninitialized float32 array that is aligned to a 64-byte cache line."""
    size = math.prod(shape)
    buffer = np.empty(size + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return buffer[start : start + size].reshape(shape)


def _make_type(dtype: Any, lanes: int) -> Any:
    return ir.VectorType(dtype, lanes) if lanes else dtype


@simd_intrinsic(types.int64)
def count_set_bits(builder: IRBuilder, bitmask: IRValue) -> IRValue:
    return bitmask.call("ctpop")


@simd_intrinsic(types.int64)
def count_trailing_zeros(builder: IRBuilder, bitmask: IRValue) -> IRValue:
    return bitmask.count_trailing_zeros()
