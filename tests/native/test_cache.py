"""numba's disk cache, seen from new processes that run a small package of kernels."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import lava_esr

MODULES = {
    "__init__": "",
    "constants": "GAIN = 2\nUNUSED = 1\n",
    "pairs": "from typing import NamedTuple\nclass Pair(NamedTuple):\n    a: int\n    b: int\n",
    "inner": "@inline\ndef offset():\n    return 100\n",
    "helpers": (
        "from kernels.constants import GAIN\nfrom kernels.inner import offset\n"
        "@inline\ndef scaled(x):\n    return GAIN * x + offset()\n"
    ),
    "top": (
        "from kernels.helpers import scaled\nfrom kernels.pairs import Pair\n"
        "@kernel\ndef run(pair: Pair):\n    return scaled(pair.a)\n"
    ),
}
SCRIPT = "from kernels.top import Pair, run; print(run(Pair(a=3, b=4)), len(run.stats.cache_hits))"


@pytest.fixture
def package(tmp_path):
    (tmp_path / "kernels").mkdir()
    for name, text in MODULES.items():
        (tmp_path / "kernels" / f"{name}.py").write_text(
            f"from lava_esr.native.simd import inline, kernel\n{text}"
        )
    return tmp_path / "kernels"


def run(package, **variables):
    """The kernel's result, and whether it came from the cache."""
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | variables
    environment["PYTHONPATH"] = str(Path(lava_esr.__file__).parents[1])
    command = [sys.executable, "-B", "-c", SCRIPT]
    done = subprocess.run(command, cwd=package.parent, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result, hits = map(int, done.stdout.split())
    return result, hits > 0


def test_a_kernel_is_compiled_again_only_if_something_that_it_uses_has_changed(package):
    assert run(package) == (106, False)
    for module, old, new, expected in [
        ("constants", "UNUSED = 1", "UNUSED = 5", (106, True)),
        ("constants", "GAIN = 2", "GAIN = 3", (109, False)),
        ("inner", "100", "200", (209, False)),
        ("pairs", "a: int\n    b: int", "b: int\n    a: int", (209, False)),
    ]:
        path = package / f"{module}.py"
        path.write_text(path.read_text().replace(old, new))
        assert run(package) == expected, new


def test_kernels_run_where_nothing_can_be_written(package):
    blocked = package / "__pycache__"  # a file in a folder's place stops root too, as permissions do not
    blocked.touch()
    assert run(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == (106, False)
