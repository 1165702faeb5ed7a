// A device function for another file's kernel.
#include "mix.h"

__attribute__((sycl_device)) unsigned scramble(unsigned value) { return mix<300>(value, 7); }
