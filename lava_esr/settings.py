"""Reading TOML files of settings into dataclasses, whose annotations say what each key may hold."""

import dataclasses
import difflib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, get_args

import tomli
from pydantic import Field, TypeAdapter, ValidationError

from lava_esr.errors import InputError

MAX_FILE_BYTES = 1 << 20

Settings = TypeVar("Settings")

# pydantic's own messages speak of JSON for these.
_KINDS = {"int_type": "a whole number", "dataclass_type": "a table", "tuple_type": "a list"}


def within(least: float, most: float) -> Any:
    """The range of a number, ends included: `Annotated[int, within(1, 8)]`."""
    return Field(ge=least, le=most)


def normalised(value: Any) -> Any:
    """A copy of a table with its keys in snake case, and with whole numbers such as 1e3 as integers."""
    if isinstance(value, Mapping):
        table = {str(key).lower().replace("-", "_"): normalised(each) for key, each in value.items()}
        if len(table) < len(value):
            raise InputError(f"one of {', '.join(value)} is repeated in another spelling; give each key once")
        return table
    if isinstance(value, list | tuple):
        return [normalised(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


@contextmanager
def open_toml(path: Path) -> Iterator[dict[str, Any]]:
    """Yield a file's table. An `InputError` raised in the block gains the file's name."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"it is over {MAX_FILE_BYTES:,} bytes; give a .toml file")
        yield tomli.loads(path.read_text("utf-8-sig"))
    except (tomli.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8 ({error}); correct it") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def validate(kind: type[Settings], table: Mapping[str, Any]) -> Settings:
    """Make the dataclass `kind` from a table. The `InputError` for a fault names its key and the remedy."""
    text = json.dumps(normalised(table), default=str)  # strict pydantic builds dataclasses only from JSON
    try:
        return TypeAdapter(kind).validate_json(text, strict=True, extra="forbid")
    except ValidationError as error:
        # A misspelt key is the likely cause of a missing one.
        fault = min(error.errors(), key=lambda each: each["type"] == "missing")
        raise InputError(_describe(kind, fault)) from error


def _describe(kind: Any, fault: Mapping[str, Any]) -> str:
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in fault["loc"])[1:]
    if fault["type"] == "value_error":  # from a dataclass's own `__post_init__`
        return str(fault["ctx"]["error"])
    if fault["type"] == "missing":
        return f"{key} is missing; add it"
    if fault["type"] == "unexpected_keyword_argument":
        for part in fault["loc"][:-1]:
            kind = get_args(kind)[0] if isinstance(part, int) else kind.__dataclass_fields__[part].type
        known = [field.name for field in dataclasses.fields(kind)]
        close = difflib.get_close_matches(fault["loc"][-1], known, 1)
        remedy = f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"
        return f"{key} is unknown; {remedy}"
    if fault["type"] in _KINDS:
        return f"{key} is {fault['input']!r}; it should be {_KINDS[fault['type']]}"
    return f"{key} is {fault['input']!r}; it {fault['msg'].partition(' ')[2]}"
