"""CuPy's kernels. It keeps only their cubins, so their source is compiled again, to PTX.

The source and the options are what CuPy gives to its own compiler. For most kernels it is asked to
repeat that request, from the key under which it has memoized the kernel. A ufunc cannot be asked,
so its request is noted while a step is warmed up.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import inspect
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .._calls import Scope
from .handles import is_instance, loaded, module_of
from .launch import ForeignLaunch
from .rounding import may_contract

# The releases whose compiler is known to add no option that changes bits but `-ftz=true`.
_RELEASES = "13.", "14."
_COMPILER, _COMPILE = "cupy.cuda.compiler", "_compile_module_with_cache"
_RAW = "cupy._core.raw", "_get_raw_module"
_MEMOIZED = (
    _RAW,
    ("cupy._core._kernel", "_get_elementwise_kernel"),
    ("cupy._core._reduction", "_SimpleReductionKernel_get_cached_function"),
    ("cupy._core._reduction", "_ReductionKernel_get_cached_function"),
    ("cupy._core._cub_reduction", "_SimpleCubReductionKernel_get_cached_function"),
)
# Options for the assembler and the linker, whose effect the PTX does not have.
_BEYOND_PTX = re.compile(
    r"--?(?:Xptxas|ptxas-options|maxrregcount|rdc|relocatable|dc$|device-c$|dlto|dlink|G$"
    r"|device-debug|Ofc|Ofast|DCUPY_USE_JITIFY)"
)
_PATCHING = threading.RLock()


@dataclass(frozen=True)
class _Request:
    source: str
    options: tuple[str, ...]
    architecture: str | None
    name_expressions: tuple[str, ...] | None


class _Requested(Exception):
    """Stops CuPy before it compiles anything."""

    def __init__(self, request: _Request | None) -> None:
        self.request = request


# By `CUmodule`. Each is held, so that its handle is not given to another.
_NOTED: dict[int, tuple[object, _Request | None]] = {}
# Ufunc kernels that have been loaded again. Other graphs may still launch them.
_REPLACED: list[object] = []


def _is_supported() -> bool:
    is_known = str(loaded("cupy", "__version__")).startswith(_RELEASES)
    return is_known and callable(loaded(_COMPILER, _COMPILE))


def _request(original: Any, args: Any, keywords: Any) -> _Request | None:
    bound = inspect.signature(original).bind(*args, **keywords)
    bound.apply_defaults()
    given = bound.arguments
    if given["backend"] != "nvrtc" or given["jitify"]:
        return None
    names = given["name_expressions"]
    return _Request(given["source"], tuple(given["options"]), given["arch"], names and tuple(names))


@contextlib.contextmanager
def _intercepted(handle: Callable[[_Request | None, Callable[[], Any]], Any]) -> Iterator[None]:
    """Gives this thread's requests to `handle`, each with the call that would carry it out."""
    with _PATCHING:
        compiler, thread = sys.modules[_COMPILER], threading.get_ident()
        original = getattr(compiler, _COMPILE)

        @functools.wraps(original)
        def intercept(*args: Any, **keywords: Any) -> Any:
            call = functools.partial(original, *args, **keywords)
            if threading.get_ident() != thread:
                return call()
            try:
                request = _request(original, args, keywords)
            except (KeyError, TypeError):
                request = None
            return handle(request, call)

        setattr(compiler, _COMPILE, intercept)
        try:
            yield
        finally:
            setattr(compiler, _COMPILE, original)


@functools.lru_cache(1)
def _ufunc_memos(imported_modules: int) -> list[dict[Any, Any]]:
    """Ufuncs are made on import, so the heap is searched again only after one."""
    kind = loaded("cupy", "ufunc")
    memos = [getattr(it, "_kernel_memo", None) for it in gc.get_objects() if type(it) is kind]
    return [memo for memo in memos if isinstance(memo, dict)]


def _module_handle(kernel: Any) -> int | None:
    return getattr(getattr(kernel, "module", kernel), "ptr", None)


@contextlib.contextmanager
def noting_ufuncs() -> Iterator[None]:
    """Has each ufunc that the block calls load its kernel anew, unless its source is known."""
    if not _is_supported():
        yield
        return
    made = {}

    def note(request: _Request | None, call: Callable[[], Any]) -> Any:
        module = call()
        made[_module_handle(module)] = module, request
        return module

    with _intercepted(note):
        memos = _ufunc_memos(len(sys.modules))
        hidden = [
            (memo, key, memo.pop(key))
            for memo in memos
            for key, kernel in list(memo.items())
            if _module_handle(kernel) not in _NOTED
        ]
        try:
            yield
        finally:
            _REPLACED.extend(it for memo, key, it in hidden if memo.setdefault(key, it) is not it)
            handles = {_module_handle(it) for memo in memos for it in list(memo.values())}
            _NOTED.update((it, made[it]) for it in handles & made.keys() if it)


@functools.cache
def _memo(memoized: Any) -> dict[Any, Any]:
    """The results of a function under `cupy.memoize`, which only its closure refers to."""
    (closure,) = (it for it in gc.get_referents(memoized) if "scope" in type(it).__name__)
    holders = [closure, *(it for it in gc.get_referents(closure) if "scope" in type(it).__name__)]
    (memo,) = (it for holder in holders for it in gc.get_referents(holder) if type(it) is dict)
    return memo


def _has_own_headers(code: str | None, options: Sequence[str]) -> bool:
    """CuPy's cache does not see a header change, so its cubin may be of an older text."""
    has_path = any(re.match(r"-I|--?include|--pre-include", it) for it in options)
    return has_path or re.search(r'#\s*include\s*(?:"|</)', code or "") is not None


def _repeated_request(module: int) -> _Request | None:
    def stop(request: _Request | None, call: Callable[[], Any]) -> None:
        raise _Requested(request)

    for place in _MEMOIZED:
        memoized = loaded(*place)
        for key, result in list(_memo(memoized).items()) if memoized else ():
            if _module_handle(result) != module:
                continue
            _, args, *keywords = key
            if place == _RAW and (args[0] is None or _has_own_headers(args[0], args[2])):
                return None
            try:
                with _intercepted(stop):
                    memoized.__wrapped__(*args, **dict(*keywords))
            except _Requested as requested:
                return requested.request
    return None


@functools.lru_cache(1024)
def _compile(request: _Request, architecture: str) -> str | None:
    compiler = sys.modules[_COMPILER]
    options = (*request.options, "-ftz=true", architecture, "--device-as-default-execution-space")
    if any(_BEYOND_PTX.match(it) for it in options):
        return None
    program = compiler._NVRTCProgram(
        request.source, "kern.cu", name_expressions=request.name_expressions, method="ptx"
    )
    ptx: str = program.compile(options)[0].decode().rstrip("\0")
    forbids_contraction = any(re.match(r"--?fmad.false", it) for it in options)
    return None if forbids_contraction and may_contract(ptx) else ptx


def find_ptx(function: int, symbol: str) -> str | None:
    if not _is_supported() or not (module := module_of(function)):
        return None
    request = _NOTED[module][1] if module in _NOTED else _repeated_request(module)
    compiler = sys.modules[_COMPILER]
    if request is None or compiler._get_bool_env_variable("CUPY_CUDA_COMPILE_WITH_DEBUG", False):
        return None
    architecture, _ = compiler._get_arch_for_options_for_nvrtc(request.architecture)
    return _compile(request, architecture)


def is_kernel(kernel: object) -> bool:
    return is_instance(kernel, "cupy", "RawKernel")


def launch(
    scope: Scope, kernel: Any, args: Sequence[Any], threads: Any, block: Any
) -> ForeignLaunch:
    with sys.modules["cupy"].cuda.Device(scope.device._ordinal):
        function = kernel.kernel
    cooperative = kernel.enable_cooperative_groups
    return ForeignLaunch(kernel.name, function.ptr, function, list(args), block, 0, cooperative)
