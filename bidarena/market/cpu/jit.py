"""The decorators that compile kernels, their cache key, and intrinsics that numba lacks."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

# `parallel` would crash forked processes. `fastmath` would hide NaN and make results depend on the
# processor. `error_model` removes the zero-division checks that prevent vectorization.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}

_SOURCE_ROOT = Path(__file__).parents[3]
# Matches the module-level imports from the package. `ast.parse` would slow down every startup.
_IMPORT_STATEMENT = re.compile(
    r"^(?:from|import) (bidarena[\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE
)


@cache
def _scan_module(module: str) -> tuple[bytes, list[str]]:
    """Return the hash of a module's source, and the package's modules that it may import."""
    stem = _SOURCE_ROOT.joinpath(*module.split("."))
    paths = (stem.with_suffix(".py"), stem / "__init__.py")
    source = next((path.read_bytes() for path in paths if path.is_file()), b"")
    imported = []
    for parent, names in _IMPORT_STATEMENT.findall(re.sub(rb"#.*", b"", source).decode()):
        imported.append(parent)
        if _SOURCE_ROOT.joinpath(*parent.split(".")).is_dir():  # `names` may be submodules.
            imported += [f"{parent}.{name}" for name in re.findall(r"\w+", names)]
    return hashlib.sha256(source).digest(), imported


def find_dependencies(module: str) -> set[str]:
    """Return `module` and the package's modules that it imports, directly or transitively."""
    dependencies, pending = set(), [module]
    while pending:
        if (name := pending.pop()) not in dependencies:
            dependencies.add(name)
            pending += _scan_module(name)[1]
    return dependencies


@cache
def compute_cache_key(module: str) -> str:
    """Hash the source of `module` and of all its dependencies in the package.

    numba invalidates a cached kernel only when the file that defines the kernel changes, but a
    kernel also compiles in the functions and constants that this file imports. Those imports
    must be absolute and unindented, which tests/market/cpu/test_jit.py checks.
    """
    digests = (_scan_module(name)[0] for name in sorted(find_dependencies(module)))
    return hashlib.sha256(b"".join(digests)).hexdigest()[:8]


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on its first call, and cache the machine code on disk if possible."""
    # numba names the cache files after `__qualname__`.
    function.__qualname__ += f"_{compute_cache_key(function.__module__)}"
    try:
        return cast(Function, numba.njit(function, cache=True, **_OPTIONS))
    except RuntimeError:  # No cache directory is writable.
        return cast(Function, numba.njit(function, **_OPTIONS))


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` into the kernels that call it."""
    return cast(Function, numba.njit(function, forceinline=True, **_OPTIONS))


@intrinsic
def fma(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """Compute a * b + c in float32, with a single rounding on every processor."""
    signature = types.float32(types.float32, types.float32, types.float32)
    return signature, lambda _context, builder, _signature, args: builder.fma(*args)


def _make_bitcast(source_type: Any, target_type: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(target_type))

    return intrinsic(lambda typing_context, value: (target_type(source_type), generate_code))


float_to_bits = _make_bitcast(types.float32, types.int32)
bits_to_float = _make_bitcast(types.int32, types.float32)


@intrinsic
def borrow_array(typing_context: Any, array: Any) -> Any:
    """Return a view of a kernel's argument that has no reference count.

    Slicing an array updates its reference count with atomic operations, which take a third of a
    hot kernel's time. The kernel must not return the view.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = context.make_array(array)(context, builder, args[0])
        view.meminfo = cgutils.get_null_value(view.meminfo.type)
        return view._getvalue()

    return array(array), generate_code


@intrinsic(prefer_literal=True)
def stack_alloc(typing_context: Any, size: Any, dtype: Any) -> Any:
    """Allocate an uninitialized array of constant `size` on the stack, aligned to a cache line.

    The array has no reference count, and the kernel must not return it.
    """
    array_type, length = types.Array(dtype.instance_type, 1, "C"), size.literal_value

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element_type = context.get_data_type(array_type.dtype)
        data = cgutils.alloca_once(builder, element_type, size=length)
        data.align = 64
        stride = context.get_constant(types.intp, context.get_abi_sizeof(element_type))
        shape = [context.get_constant(types.intp, length)]
        array = context.make_array(array_type)(context, builder)
        populate_array(array, data, shape, [stride], stride, meminfo=None)
        return array._getvalue()

    return array_type(size, dtype), generate_code


@intrinsic(prefer_literal=True)
def interleave(typing_context: Any, vector_count: Any) -> Any:
    """Make LLVM process `vector_count` (a constant) vectors per iteration of the enclosing loop.

    The call must be the loop's last statement. It changes no result, and hides the latency of a
    long chain of arithmetic.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        module, constant = builder.module, ir.IntType(32)(vector_count.literal_value)
        hint = module.add_metadata(["llvm.loop.interleave.count", constant])
        loop = ir.MDValue(module, [], name=str(len(module.metadata)))
        loop.operands = (loop, hint)

        # LLVM reads hints from the loop's back edge, which is the next branch that numba emits.
        def emit_back_edge(target: Any) -> Any:
            del builder.branch
            branch = builder.branch(target)
            branch.set_metadata("llvm.loop", loop)
            return branch

        builder.branch = emit_back_edge
        return context.get_dummy_value()

    return types.none(vector_count), generate_code
