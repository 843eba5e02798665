"""What `zipfile` cannot do with an uncompressed member: read it in any order, and change its start.

Both keep its CRC-32, which is linear: crc(a + b) = carried(crc(a), len(b)) ^ crc(b).
"""

import io
import struct
import threading
import zipfile
import zlib
from typing import IO, Any

from lava_esr.events.formats.source import DamagedFileError
from lava_esr.events.formats.tables.stored import FileForRun
from lava_esr.native.simd import inline, kernel

LOCAL_HEADER = struct.Struct("<26xHH")  # before a member, with the lengths of its name and its extra field
LOCAL_CRC_PLACE = 14
CRC_POLYNOMIAL = 0xEDB88320


class StoredMember(io.RawIOBase):
    """A member in which each thread has its own place. Each byte is read once; the last checks the CRC."""

    def __init__(self, archive_for: FileForRun, entry: zipfile.ZipInfo) -> None:
        self._archive_for, self._entry = archive_for, entry
        self._places: dict[int, int] = {}
        self._lock, self._crc, self._unread = threading.Lock(), 0, entry.file_size
        archive = archive_for(0)
        archive.seek(entry.header_offset)
        lengths = LOCAL_HEADER.unpack(archive.read(LOCAL_HEADER.size))
        self._start = entry.header_offset + LOCAL_HEADER.size + sum(lengths)

    def tell(self) -> int:
        return self._places.get(threading.get_ident(), 0)

    def seek(self, place: int, whence: int = io.SEEK_SET) -> int:
        self._places[threading.get_ident()] = place
        return place

    def readinto(self, out: Any) -> int:
        archive: Any = self._archive_for(0)
        place, size = self.tell(), self._entry.file_size
        archive.seek(self._start + place)
        count: int = archive.readinto(memoryview(out)[: max(size - place, 0)])
        share = _carried(zlib.crc32(memoryview(out)[:count]), max(size - self.seek(place + count), 0))
        with self._lock:
            self._crc, self._unread = self._crc ^ share, self._unread - count
            if self._unread == 0 and self._crc != self._entry.CRC:
                raise DamagedFileError(f"it is corrupt: the checksum of {self._entry.filename} is wrong")
        return count


def replace_start(file: IO[bytes], entry: zipfile.ZipInfo, start: int, old: bytes, new: bytes) -> None:
    """Overwrite the first bytes of the member just written, whose data is at `start`, and mend its CRC."""
    end = file.tell()
    entry.CRC ^= _carried(zlib.crc32(old) ^ zlib.crc32(new), entry.file_size - len(old))
    file.seek(entry.header_offset + LOCAL_CRC_PLACE)
    file.write(entry.CRC.to_bytes(4, "little"))
    file.seek(start)
    file.write(new)
    file.seek(end)


@kernel
def _carried(change: int, later_bytes: int) -> int:
    """What a change in a CRC-32 has become after more bytes: it is multiplied by x^8 for each."""
    factor = 1 << 31 - 8  # the highest bit stands for x^0
    while later_bytes:
        change = _product(change, factor) if later_bytes & 1 else change
        factor, later_bytes = _product(factor, factor), later_bytes >> 1
    return change


@inline
def _product(a: int, b: int) -> int:
    product = 0
    for power in range(32):
        product ^= b * (a >> 31 - power & 1)
        b = b >> 1 ^ CRC_POLYNOMIAL * (b & 1)
    return product
