import json

import pytest
from safetensors.numpy import save_file

from engram_host.memory.file import read_entries, write_entries
from lava_esr.errors import InputError

from .test_entries import entry


def test_a_file_keeps_entries_and_refuses_what_it_cannot_use(tmp_path):
    path, stored = tmp_path / "memory", entry(7, (3, 1), 2)
    write_entries(path, [stored], 4, 12)
    ((identity, image, mask, age),) = read_entries(path, 4)
    assert (identity, age) == (7, 12) and (image == stored.image).all() and (mask == stored.mask).all()
    with pytest.raises(InputError, match="scale=4"):
        read_entries(path, 8)
    save_file({}, path, {"engram_memory": json.dumps({"version": 2})})
    with pytest.raises(InputError, match="upgrade"):
        read_entries(path, 4)
    path.write_bytes(b"not a memory")
    with pytest.raises(InputError, match="cannot be read"):
        read_entries(path, 4)
