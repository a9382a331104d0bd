"""DLPack capsules, packed from the standard's header and not from aclnn's reading of it."""

import ctypes
import struct

CPU, CUDA, MANAGED = 1, 2, 13
READ_ONLY, IS_COPY = 1, 2
_CODES = {"float32": (2, 32), "bfloat16": (4, 16), "uint8": (1, 8)}
_NAMES = {False: ctypes.c_char_p(b"dltensor"), True: ctypes.c_char_p(b"dltensor_versioned")}
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Exporter:
    """Keeps what its capsules point to. Strides count elements."""

    def __init__(self, address, shape, strides, dtype, device):
        self._axes = [(ctypes.c_int64 * len(shape))(*each) for each in (shape, strides)]
        fields = address, *device, len(shape), *_CODES[dtype], 1
        self._tensor = struct.pack("QiiiBBHQQQ", *fields, *map(ctypes.addressof, self._axes), 0)
        self._device, self._records = device, []

    def __dlpack_device__(self):
        return self._device

    def capsule(self, versioned, flags=0):
        head = struct.pack("IIQQQ", 1, 0, 0, 0, flags)
        record = head + self._tensor if versioned else self._tensor + bytes(16)
        self._records.append(memory := ctypes.create_string_buffer(record))
        return _new_capsule(ctypes.addressof(memory), _NAMES[versioned], None)
