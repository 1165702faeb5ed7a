"""comgr_kernels.py LIBRARY CODE_OBJECT: prints the name of each kernel in the metadata that comgr 2.8 reads."""

import sys
from ctypes import CDLL, byref, c_size_t, c_uint64, create_string_buffer
from pathlib import Path

# From amd_comgr.h.
EXECUTABLE = 0x8

comgr = CDLL(sys.argv[1])


def call(name: str, *arguments: object) -> None:
    if status := getattr(comgr, f"amd_comgr_{name}")(*arguments):
        sys.exit(f"amd_comgr_{name} gave status {status}")


def result_of(name: str, *arguments: object) -> c_uint64:
    """A handle or a size, which comgr returns through its last argument."""
    result = c_uint64()
    call(name, *arguments, byref(result))
    return result


code = Path(sys.argv[2]).read_bytes()
data = result_of("create_data", EXECUTABLE)
call("set_data", data, c_size_t(len(code)), code)
kernels = result_of("metadata_lookup", result_of("get_data_metadata", data), b"amdhsa.kernels")
for index in range(result_of("get_metadata_list_size", kernels).value):
    name = result_of("metadata_lookup", result_of("index_list_metadata", kernels, c_size_t(index)), b".name")
    text = create_string_buffer(4096)
    call("get_metadata_string", name, byref(c_size_t(len(text))), text)
    print(text.value.decode())
