"""Triton's kernels, including those that `torch.compile` generates."""

from __future__ import annotations

import importlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._calls import Scope
from .._errors import InputError
from .._ranges import AddressSet
from .._sizes import Param, Size
from .._views import Access, Buffer
from .handles import Instances, is_instance
from .launch import ForeignLaunch, scalar
from .rounding import may_contract

_COMPILED = "triton.compiler.compiler", "CompiledKernel"
_JIT = "triton.runtime.jit", "JITFunction"
_LOADED = Instances(
    _COMPILED,
    ("torch._inductor.runtime.static_triton_launcher", "StaticallyLaunchedTritonKernel"),
    ("torch._inductor.runtime.static_cuda_launcher", "StaticallyLaunchedCudaKernel"),
)
# Names of C++ kernels and of NVIDIA's libraries, for which the heap is not searched.
_OTHERS = re.compile(r"_Z|nvjet_|sm\d+_|(?:volta|turing|ampere|hopper|cudnn|cutlass\w*?|cupy)_")
_WARP = 32
_SCALARS = {"fp32": "float32", "fp64": "float64", "i1": "bool", "u1": "bool"} | {
    f"{short}{bits}": f"{long}{bits}"
    for short, long in (("i", "int"), ("u", "uint"))
    for bits in (8, 16, 32, 64)
}


def find_ptx(function: int, symbol: str) -> str | None:
    def owns(kernel: Any) -> bool:
        return bool(vars(kernel).get("function") == function and kernel.name == symbol)

    kernel = None if _OTHERS.match(symbol) else _LOADED.owner(function, symbol, owns)
    if kernel is None:
        return None
    if is_instance(kernel, *_COMPILED):
        return _if_faithful(kernel.asm["ptx"], kernel.metadata._asdict())
    return _from_inductor_cache(kernel)


def _if_faithful(ptx: str, options: Mapping[str, Any]) -> str | None:
    """The PTX, unless the assembler was given an option whose effect the text does not have."""
    if options.get("ptx_options") or (not options["enable_fp_fusion"] and may_contract(ptx)):
        return None
    return ptx


def _from_inductor_cache(kernel: Any) -> str | None:
    """Inductor's own launcher keeps only the hash, which names the folder that has the cubin."""
    paths = importlib.import_module("torch._inductor.runtime.runtime_utils")
    for ordinal in range(importlib.import_module("torch").cuda.device_count()):
        folder = Path(paths.triton_cache_dir(ordinal), paths.triton_hash_to_path_key(kernel.hash))
        if (file := folder / f"{kernel.name}.ptx").exists():
            options = json.loads(file.with_suffix(".json").read_bytes())
            if options["hash"] == kernel.hash:
                return _if_faithful(file.read_text(encoding="utf-8"), options)
    return None


def is_kernel(kernel: object) -> bool:
    return is_instance(kernel, *_JIT) or is_instance(kernel, *_COMPILED)


@dataclass
class _Array:
    """What Triton asks of a tensor when it specialises a kernel."""

    dtype: str
    address: int

    def data_ptr(self) -> int:
        return self.address


def _example(scope: Scope, value: Any) -> Any:
    """A value for which Triton assumes only what holds for this argument in every run."""
    if isinstance(value, Access):
        view = scope.use(value).view
        if isinstance(view, Buffer) and not AddressSet(scope.rotating).overlaps(view.address, 1):
            return _Array(view.dtype, view.address)
        return _Array(view.dtype, 1)
    if isinstance(value, Param):
        by_type = {"int64": 2**32 + 1, "uint64": 2**63 + 1, "float32": 0.5, "float64": 0.5}
        return by_type.get(value._dtype.name, 3)
    if isinstance(value, Size):
        return 3
    if isinstance(value, tuple) or hasattr(value, "data_ptr") or hasattr(value, "__dlpack__"):
        raise TypeError(
            f"{type(value).__name__} cannot be passed to a Triton kernel: pass a number, a "
            "constant, or an array as `kg.read(x)`, `kg.write(x)` or `kg.update(x)`"
        )
    return value.item() if isinstance(value, np.generic) else value


def _arguments(source: Any, args: Sequence[Any], examples: Sequence[Any]) -> list[Any]:
    """Leaves out the constants, and checks all that the kernel has been specialised for."""
    types, passed = list(source.signature.items()), []
    if len(args) > len(types) or any(kind != "constexpr" for _, kind in types[len(args) :]):
        raise InputError(f"`{source.name}` has {len(types)} parameters, and gets {len(args)}")
    names = importlib.import_module("triton._utils").type_canonicalisation_dict
    for at, (value, example) in enumerate(zip(args, examples, strict=True)):
        name, kind = types[at]
        what = f"`{name}` of `{source.name}`"
        if kind == "constexpr":
            if isinstance(value, (Access, Size)) or source.constants[(at,)] != example:
                raise InputError(f"{what} is a constant of the compiled kernel: pass that value")
            continue
        if not kind.startswith("*"):
            passed.append(scalar(value, _SCALARS.get(kind, kind), what))
        elif isinstance(example, _Array) and names[example.dtype] == kind.lstrip("*k"):
            passed.append(value)
        else:
            raise InputError(f"{what} has the type {kind}: pass an access to such an array")
        for attribute, divisor in source.attrs.get((at,), ()):
            if attribute == "tt.divisibility" and getattr(example, "address", example) % divisor:
                raise InputError(
                    f"{what} was compiled as a multiple of {divisor}, which this argument may not "
                    "be: pass the `triton.jit` function instead"
                )
    return passed


def launch(
    scope: Scope, kernel: Any, args: Sequence[Any], threads: Any, block: Any
) -> ForeignLaunch:
    if threads is not None or not (block is None or (type(block) is int and block % _WARP == 0)):
        raise InputError(
            "a Triton kernel takes `grid`, and as `block` only 32 times its number of warps"
        )
    if is_instance(kernel, *_JIT):
        args = [*args, *(it.default for it in kernel.params[len(args) :] if it.has_default)]
    examples = [_example(scope, arg) for arg in args]
    with importlib.import_module("torch").cuda.device(scope.device._ordinal):
        if is_instance(kernel, *_JIT):
            options = {} if block is None else {"num_warps": block // _WARP}
            kernel = kernel.run(*examples, grid=None, warmup=True, **options)
        kernel._init_handles()
    facts = kernel.metadata._asdict()
    if block is not None and block > facts["num_warps"] * _WARP:
        raise InputError(f"`{kernel.name}` has {facts['num_warps']} warps: leave `block` out")
    # Each kind of scratch memory that a release knows is one more pointer, used or not.
    scratch = [facts[it] for it in ("global_scratch_size", "profile_scratch_size") if it in facts]
    if any(scratch) or facts["num_ctas"] != 1:
        raise InputError(
            f"`{kernel.name}` needs scratch memory or clusters: launch it inside `g.capture`"
        )
    return ForeignLaunch(
        kernel.name,
        kernel.function,
        kernel,
        _arguments(kernel.src, args, examples) + [0] * len(scratch),
        facts["num_warps"] * _WARP,
        facts["shared"],
        bool(facts.get("launch_cooperative_grid")),
    )
