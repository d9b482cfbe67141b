"""A client of the aclnn C API. It learns the operators' signatures from the installed headers."""

import contextlib
import ctypes
import io
import re
import typing
from pathlib import Path

import torch
from eaves import cli

with contextlib.redirect_stdout(io.StringIO()) as printed:
    cli.main(["info", "--aclnn-home"])
HOME = Path(printed.getvalue().strip())

NUMBERS = {
    "bool": ctypes.c_bool,
    "int8_t": ctypes.c_int8,
    "int32_t": ctypes.c_int32,
    "uint32_t": ctypes.c_uint32,
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
    "size_t": ctypes.c_size_t,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
}
HANDLES = ("aclrtStream", "aclrtEvent", "aclmdlRI", "aclrtDrvMemHandle")
DTYPES = [torch.bool, torch.uint8, torch.uint16, torch.uint32, torch.uint64, torch.int8]
DTYPES += [torch.int16, torch.int32, torch.int64]
DTYPES += [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INT4 = len(DTYPES)
NULL_POINTER, BAD_HANDLE, BAD_VALUE, BAD_DTYPE, BAD_INDEX, NO_MEMORY, UNSUPPORTED = range(1, 8)
TO_DEVICE, TO_HOST, ON_DEVICE = 1, 2, 3


class Parameter(typing.NamedTuple):
    type: str
    name: str
    roles: str

    @property
    def is_output(self):
        return "written" in self.roles or "changed" in self.roles


def _ctype(name):
    return ctypes.c_void_p if "*" in name or name in HANDLES else NUMBERS.get(name, ctypes.c_int)


library = ctypes.CDLL(str(HOME / "lib64/libopapi.so"))
SIGNATURES = {}
for header in (HOME / "include").rglob("*.h"):
    declarations = re.findall(
        r"^EAVES_ACL_API (.*?) (\w+)\((.*?)\);", header.read_text(), re.M | re.S
    )
    for result, name, text in declarations:
        found = re.findall(
            r"((?:const )?\w+\**(?: const\*)?) (\w+),(?: /\* (.*?) \*/)?", text + ","
        )
        SIGNATURES[name] = [Parameter(*parts) for parts in found]
        function = getattr(library, name)
        function.argtypes = [_ctype(p.type) for p in SIGNATURES[name]]
        function.restype = ctypes.c_char_p if "char" in result else _ctype(result)

#: The parameters of each operator, by its name without aclnn.
OPERATORS = {
    name.removeprefix("aclnn").removesuffix("GetWorkspaceSize"): parameters[:-2]
    for name, parameters in SIGNATURES.items()
    if name.endswith("GetWorkspaceSize")
}


class AclError(Exception):
    def __init__(self, status):
        super().__init__(library.aclGetRecentErrMsg().decode())
        self.status = status


def check(status):
    if status != 0:
        raise AclError(status)


def made(function, *arguments):
    """What a function gives through its first parameter."""
    handle = ctypes.c_void_p()
    check(function(ctypes.byref(handle), *arguments))
    return handle.value


def array(values, ctype=ctypes.c_int64):
    return (ctype * len(values))(*values)


class Int4(typing.NamedTuple):
    """A matrix of int4, whose pairs lie along `axis` of the uint8 tensor `packed`."""

    packed: torch.Tensor
    axis: int


class Client(contextlib.ExitStack):
    """Gives torch tensors twins on the device, which share memory as they do."""

    def __init__(self):
        super().__init__()
        self._twins = {}
        self.stream = made(library.aclrtCreateStream)
        self.callback(library.aclrtDestroyStream, self.stream)

    def address(self, x):
        storage = x.untyped_storage()
        key, size = storage.data_ptr(), storage.nbytes()
        if size and key not in self._twins:
            self._twins[key] = storage, made(library.aclrtMalloc, size, 0)
            self.callback(library.aclrtFree, self._twins[key][1])
            check(library.aclrtMemcpy(self._twins[key][1], size, key, size, TO_DEVICE))
        return self._twins[key][1] if size else None

    def download(self):
        check(library.aclrtSynchronizeStream(self.stream))
        for key, (storage, twin) in self._twins.items():
            check(library.aclrtMemcpy(key, storage.nbytes(), twin, storage.nbytes(), TO_HOST))

    def _kept(self, kind, *arguments):
        handle = getattr(library, f"aclCreate{kind}")(*arguments)
        if not handle:
            raise AclError(None)
        self.callback(getattr(library, f"aclDestroy{kind}"), handle)
        return handle

    def describe(self, shape, dtype, strides, offset, data):
        layout = array(shape), len(shape), dtype, strides and array(strides), offset
        return self._kept("Tensor", *layout, 2, None, 0, data)

    def tensor(self, x):
        if isinstance(x, Int4):
            shape = [n * (1 + (i == x.axis)) for i, n in enumerate(x.packed.shape)]
            strides = [1 if i == x.axis else 2 * s for i, s in enumerate(x.packed.stride())]
            return self.describe(shape, INT4, strides, 0, self.address(x.packed))
        layout = x.shape, DTYPES.index(x.dtype), x.stride() or None, x.storage_offset()
        return self.describe(*layout, self.address(x))

    def convert(self, parameter, value):
        if value is None or isinstance(value, ctypes.c_void_p):
            return value
        match parameter.type.removeprefix("const "):
            case "aclTensor*":
                return self.tensor(value)
            case "aclScalar*":
                one = torch.tensor(value, dtype=torch.float64 if type(value) is float else None)
                return self._kept("Scalar", one.data_ptr(), DTYPES.index(one.dtype))
            case "aclIntArray*":
                return self._kept("IntArray", array(value), len(value))
            case "aclFloatArray*":
                return self._kept("FloatArray", array(value, ctypes.c_float), len(value))
            case "aclTensorList*":
                items = array([self.tensor(x) for x in value], ctypes.c_void_p)
                return self._kept("TensorList", items, len(value))
            case "aclDataType":
                return DTYPES.index(value)
            case "char*":
                return value.encode()
        return value

    def prepare(self, name, *values):
        size, executor = ctypes.c_uint64(1), ctypes.c_void_p()
        given = [self.convert(p, value) for p, value in zip(OPERATORS[name], values, strict=True)]
        first = getattr(library, f"aclnn{name}GetWorkspaceSize")
        check(first(*given, ctypes.byref(size), ctypes.byref(executor)))
        assert size.value == 0
        return executor

    def launch(self, name, executor):
        check(getattr(library, f"aclnn{name}")(None, 0, executor, self.stream))


def run(name, *values):
    """Calls an operator on CPU tensors. They get what is on the device, even after an error."""
    with Client() as client:
        try:
            client.launch(name, client.prepare(name, *values))
        finally:
            client.download()
