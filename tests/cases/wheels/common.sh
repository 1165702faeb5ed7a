# shellcheck shell=bash
# Making wheels, and having the real installers judge them.
PATH=$REFERENCES/packagers/bin:$REFERENCES/patchelf/bin:$PATH
WHEEL=kernels-1-py3-none-linux_$(arch).whl
export WHEEL
mkdir -p tree/{kernels,kernels-1.dist-info}
printf '%s\n' 'Metadata-Version: 2.1' 'Name: kernels' 'Version: 1' >tree/kernels-1.dist-info/METADATA
printf '%s\n' 'Wheel-Version: 1.0' 'Root-Is-Purelib: false' "Tag: py3-none-linux_$(arch)" >tree/kernels-1.dist-info/WHEEL
seq 3000 | sed 's/.*/x& = &/' >tree/kernels/__init__.py

zips() { python3 "$PROJECT/tests/cases/wheels/zips.py" "$@"; }

# library OUT RUNTIME: a library for gfx90a and gfx1100. Its two code objects are alike in a way that deflate cannot see.
library() {
    if [[ ! -f kernels.o ]]; then
        cat >kernels.hip <<HIP
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, __SIZE_TYPE__, void *);
__attribute__((device)) unsigned table[] = {$(python3 -c 'import random; print(*random.Random(1).sample(range(1 << 32), 12000), sep=",")')};
__attribute__((global)) void kernel(unsigned *p) { *p = table[*p]; }
HIP
        "$LLVM/clang++" -x hip -nogpuinc -nogpulib -fhip-new-launch-api -O1 -fPIC --offload-arch=gfx90a \
            --offload-arch=gfx1100 -c kernels.hip
    fi
    stand_in_runtime "${2:-7}"
    gcc -shared kernels.o -L. -lamdhip64 -o "$1"
}

# pack: the wheel of `tree`, as `wheel pack` writes it.
pack() { wheel pack tree >/dev/null; }

# unpacks_to WHEEL DIRECTORY: the wheel is sound and its RECORD exact, and but for RECORD it holds what the directory does.
unpacks_to() {
    zips check "$1"
    rm -rf unpacked
    wheel unpack "$1" -d unpacked >/dev/null
    diff -r -x RECORD unpacked/kernels-1 "$2"
}

# installs WHEEL: pip and uv install it, and get the same files as `wheel unpack`.
installs() {
    rm -rf unpacked by-pip by-uv
    unzip -tqq "$1"
    wheel unpack "$1" -d unpacked >/dev/null
    pip install --quiet --disable-pip-version-check --no-index --no-compile --target by-pip "$1"
    uv pip install --quiet --offline --no-cache --python "$(command -v python)" --target by-uv "$1"
    diff -r unpacked/kernels-1/kernels by-pip/kernels
    diff -r unpacked/kernels-1/kernels by-uv/kernels
}

# json PYTHON_EXPRESSION COMMAND...: the expression is true of `report`, the JSON that the command prints.
json() {
    { "${@:2}" || true; } | python3 -c "import json, sys; report = json.load(sys.stdin); assert $1, report"
}
