"""comgr_unbundle.py LIBRARY BUNDLE ID: prints the code that comgr 2.8 finds, or exits with 3."""

import sys
from ctypes import CDLL, byref, c_char_p, c_size_t, c_uint64, create_string_buffer
from pathlib import Path

# From amd_comgr.h.
EXECUTABLE, OBJECT_BUNDLE, UNBUNDLE = 0x8, 0x14, 0x12

comgr = CDLL(sys.argv[1])
bundle = Path(sys.argv[2]).read_bytes()
data, sources, results, action, code = (c_uint64() for _ in range(5))
count, size = c_size_t(), c_size_t()


def require(status):
    if status:
        sys.exit(3)


require(comgr.amd_comgr_create_data(OBJECT_BUNDLE, byref(data)))
require(comgr.amd_comgr_set_data(data, c_size_t(len(bundle)), bundle))
require(comgr.amd_comgr_set_data_name(data, b"bundle"))
require(comgr.amd_comgr_create_data_set(byref(sources)))
require(comgr.amd_comgr_create_data_set(byref(results)))
require(comgr.amd_comgr_data_set_add(sources, data))
require(comgr.amd_comgr_create_action_info(byref(action)))
require(comgr.amd_comgr_action_info_set_bundle_entry_ids(action, byref(c_char_p(sys.argv[3].encode())), c_size_t(1)))
require(comgr.amd_comgr_do_action(UNBUNDLE, action, sources, results))
require(comgr.amd_comgr_action_data_get_data(results, EXECUTABLE, c_size_t(0), byref(code)))
require(comgr.amd_comgr_get_data(code, byref(size), None))
require(size.value == 0)
buffer = create_string_buffer(size.value)
require(comgr.amd_comgr_get_data(code, byref(size), buffer))
sys.stdout.buffer.write(buffer.raw)
