"""A hint to the processor, for kernels that would otherwise wait for one scattered voxel after another."""

from typing import Any

from llvmlite import ir
from numba import extending, types


@extending.intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """In a kernel, `prefetch(array, index)` starts to fetch that entry of a flat array. Any index is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        place = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        flags = [ir.IntType(32)(flag) for flag in (0, 3, 1)]  # To be read, kept in every cache, and data.
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in (place, *flags)])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch", fnty=kind), [place, *flags])

    return types.void(array, types.intp), generate
