"""numba's disk cache, made to notice a change in anything that a kernel is compiled from.

numba alone watches only the kernel's own file. Here the cache's file name also has a digest of the helpers,
constants and named tuples that the kernel reaches in other modules, so any other edit recompiles nothing.
"""

import hashlib
import inspect
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, get_args

import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile

# The vectors' operators have no names by which a kernel could be seen to reach them.
_VECTOR_SOURCE = Path(__file__).with_name("simd.py").read_bytes()


def _names(code: CodeType) -> list[str]:
    """The global and attribute names that some code uses, with those of the functions inside it."""
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))
    return [*code.co_names, *inner]


def _parts(value: Any, packages: set[str]) -> Iterator[Any]:
    """What a value is made of. Functions and classes from outside `packages` are not looked into."""
    if isinstance(value, CodeType):
        yield from (value.co_code, value.co_names, value.co_consts)
    elif isinstance(value, np.ndarray):
        yield from (value.dtype, value.shape, value.tobytes())
    elif isinstance(value, tuple):
        yield from value
    elif isinstance(value, frozenset):
        yield from sorted(map(repr, value))
    elif get_args(value):
        yield get_args(value)
    elif isinstance(value := inspect.unwrap(value), FunctionType | type):
        yield from (value.__module__, value.__qualname__)
        if value.__module__.partition(".")[0] not in packages:
            return
        yield tuple(inspect.get_annotations(value).items())
        if isinstance(value, FunctionType):
            yield from (value.__code__, value.__defaults__)
            yield from (cell.cell_contents for cell in value.__closure__ or ())
            names = _names(value.__code__)
            for used in map(value.__globals__.get, names):
                is_ours = isinstance(used, ModuleType) and used.__name__.partition(".")[0] in packages
                yield tuple(map(vars(used).get, names)) if is_ours else used


def _digest(function: Any) -> str:
    packages = {function.__module__.partition(".")[0], "lava_esr"}
    digest = hashlib.sha256(_VECTOR_SOURCE)
    waiting = [function]
    seen: dict[int, int] = {}  # the order in which functions and classes were met
    while waiting:
        value = waiting.pop()
        if isinstance(value, int | float | str | bytes | np.generic | np.dtype | None):
            digest.update(f"{value!r},".encode())
        elif id(value) in seen:
            digest.update(f"@{seen[id(value)]},".encode())
        elif not isinstance(value, ModuleType):
            if callable(value) and not get_args(value):
                seen[id(value)] = len(seen)
            waiting += _parts(value, packages)
    return digest.hexdigest()[:16]


class _KernelCache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba calls this before it compiles or saves, when the kernel's module has all its names."""
        if not hasattr(self, "_name_on_disk"):
            self._name_on_disk = f"{self._impl.filename_base}-{_digest(self._py_func)}"
            stamp = self._cache_file._source_stamp  # type: ignore[has-type]
            self._cache_file = IndexDataCacheFile(self.cache_path, self._name_on_disk, stamp)
        return super().load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk only costs the next run a compile
            super().save_overload(signature, compiled)


def keep_on_disk(dispatcher: Any) -> None:
    """Cache a kernel. Where numba finds no folder that it can write, each run compiles it in memory."""
    with suppress(RuntimeError):
        dispatcher._cache = _KernelCache(dispatcher.py_func)
