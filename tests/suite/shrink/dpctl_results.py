"""dpctl_results.py PACKAGE: runs kernels of all six tensor libraries on the CPU, and prints a hash of each result.

PACKAGE is the folder of dpctl, or of dpnp, to which those libraries have moved.
"""

import hashlib
import importlib
import pathlib
import sys

top = pathlib.Path(sys.argv[1]).name
package, tensor, numpy = (importlib.import_module(name) for name in (top, f"{top}.tensor", "numpy"))
assert package.__path__ == [sys.argv[1]], package.__path__

numbers = numpy.random.default_rng(1).random((24, 24), dtype=numpy.float32)
on_device = tensor.asarray(numbers)
for name, work in {
    "add": lambda library, x: library.add(x, x),
    "sin": lambda library, x: library.sin(x),
    "where": lambda library, x: library.where(x > 0.5, x, -x),
    "sum": lambda library, x: library.sum(x, axis=1),
    "argmax": lambda library, x: library.argmax(x, axis=1),
    "cumulative_sum": lambda library, x: library.cumulative_sum(x, axis=1),
    "sort": lambda library, x: library.sort(x),
    "matmul": lambda library, x: library.matmul(x, x),
}.items():
    result = tensor.asnumpy(work(tensor, on_device))
    assert numpy.allclose(result, work(numpy, numbers), rtol=1e-4), name
    print(name, hashlib.sha256(result.tobytes()).hexdigest())
