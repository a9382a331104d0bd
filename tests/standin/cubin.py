"""Reads the PTX and the line tables out of a `-lineinfo` cubin."""

import ctypes
import io
import struct

from .errors import DriverError, Status

_SECTION_HEADER = struct.Struct("<I20xQQ")
_WANTED = (".nv_debug_ptx_txt", ".nv_debug_line_sass", ".debug_line", ".nv.info")
_SIZED_RECORD, _FRAME_SIZE = 4, 0x11


class Cubin:
    def __init__(self, address: int):
        # Byte by byte, because what is not a cubin may be shorter than the magic number.
        if any(ctypes.string_at(address + at, 1)[0] != byte for at, byte in enumerate(b"\x7fELF")):
            raise DriverError(Status.INVALID_IMAGE, "image", "the image is not a cubin")
        self._sections = _read_sections(address)
        if ".nv_debug_ptx_txt" not in self._sections:
            raise DriverError(Status.INVALID_IMAGE, "image", "compile the cubin with -lineinfo")
        self.ptx = self._sections[".nv_debug_ptx_txt"].replace(b"\0", b"\n").decode()

    @property
    def stack_frame(self) -> int:
        """The most bytes of stack, spills included, that the assembler gave one function."""
        stream, sizes = io.BytesIO(self._sections.get(".nv.info", b"")), [0]
        while header := stream.read(4):
            form, attribute, length = struct.unpack("<BBH", header)
            value = stream.read(length) if form == _SIZED_RECORD else b""
            if attribute == _FRAME_SIZE:
                sizes.append(int.from_bytes(value[4:], "little"))  # after the function's symbol
        return max(sizes)

    def source_line(self, ptx_line: int) -> str:
        """The CUDA `file:line`, by way of the machine code: the PTX has lost its `.loc` lines."""
        ptx_rows = _line_rows(self._sections.get(".nv_debug_line_sass", b""))
        source_rows = _line_rows(self._sections.get(".debug_line", b""))
        if not ptx_rows:
            return "unknown line"
        # An instruction that the assembler folded away takes its nearest neighbour's line.
        place = min(ptx_rows, key=lambda row: abs(row[2] - ptx_line))[0]
        earlier = [row for row in source_rows if row[0] <= place]
        return f"{earlier[-1][1]}:{earlier[-1][2]}" if earlier else "unknown line"


def _read_sections(address: int) -> dict[str, bytes]:
    table, stride, count, names_at = struct.unpack("<40xQ10x3H", ctypes.string_at(address, 64))
    raw = ctypes.string_at(address + table, stride * count)
    headers = [_SECTION_HEADER.unpack_from(raw, index * stride) for index in range(count)]
    names = ctypes.string_at(address + headers[names_at][1], headers[names_at][2])
    return {
        name: ctypes.string_at(address + offset, size)
        for start, offset, size in headers
        if (name := names[start : names.index(0, start)].decode()) in _WANTED
    }


def _number(stream: io.BytesIO, signed: bool = False) -> int:
    value = shift = 0
    while True:
        byte = stream.read(1)[0]
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value - (1 << shift) if signed and byte & 0x40 else value


def _text(stream: io.BytesIO) -> str:
    return b"".join(iter(lambda: stream.read(1).strip(b"\0"), b"")).decode(errors="replace")


def _file_names(stream: io.BytesIO) -> dict[int, str]:
    while _text(stream):  # directories
        pass
    names = {}
    while name := _text(stream):
        names[len(names) + 1] = name
        for _ in ("directory", "time", "size"):
            _number(stream)
    return names


def _line_rows(section: bytes) -> list[tuple[tuple[int, int], str, int]]:
    """Runs DWARF 3 line programs into rows of ((sequence, address), file, line)."""
    stream, rows, sequence = io.BytesIO(section), [], 0
    while (start := stream.tell()) < len(section):
        length, _, header, unit, _, base, span, first = struct.unpack("<IHIBBbBB", stream.read(15))
        argument_counts = stream.read(first - 1)
        files = _file_names(stream)
        stream.seek(start + 10 + header)
        address, file, line = 0, 1, 1
        while stream.tell() < start + 4 + length:
            opcode = stream.read(1)[0]
            if opcode >= first:
                address += (opcode - first) // span * unit
                line += base + (opcode - first) % span
            elif opcode == 0:
                if stream.read(_number(stream))[:1] == b"\1":  # end of a sequence
                    sequence, address, file, line = sequence + 1, 0, 1, 1
            elif opcode == 2:
                address += _number(stream) * unit
            elif opcode == 3:
                line += _number(stream, signed=True)
            elif opcode == 4:
                file = _number(stream)
            elif opcode == 8:
                address += (255 - first) // span * unit
            elif opcode == 9:
                address += int.from_bytes(stream.read(2), "little")
            else:
                for _ in range(argument_counts[opcode - 1]):
                    _number(stream)
            if opcode == 1 or opcode >= first:
                rows.append(((sequence, address), files.get(file, "?"), line))
    return rows
