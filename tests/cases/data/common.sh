# shellcheck shell=bash
# A stand-in library (reader.o), a program that calls it (user), and a catalogue and a database for it to read.
# shellcheck source=../prelude
. "$(dirname "${BASH_SOURCE[0]}")/../prelude"
PATH=$PATH:$LLVM
SOURCES=$PROJECT/tests/cases/data
g++ -std=c++17 -fPIC -g1 -c "$SOURCES/reader.cpp"
g++ -std=c++17 -pthread "$SOURCES/user.cpp" -o user
python3 - <<'PYTHON'
import pathlib, random
chance = random.Random(1)
names = [b"Cijk_Ailk_Bljk_MT%dx%d" % (chance.randrange(99), chance.randrange(99)) for _ in range(9000)]
solutions = b"".join(b"\x81\xa4name" + bytes([0xA0 + len(name)]) + name for name in names)
pathlib.Path("catalogue").write_bytes(b"\x81\xa9solutions\xdc" + len(names).to_bytes(2, "big") + solutions)
pathlib.Path("database").write_bytes(b"".join(b"%d-56-56-NCHW-FP32-F=%s:0.5\n" % line for line in enumerate(names)))
PYTHON
export LIBRARY=lib/librocblas.so.5 DATA=lib/rocblas/library/TensileLibrary_lazy_gfx90a.dat

# install_rocblas LINK_ARGUMENT...: a fresh lib/, with $LIBRARY and its catalogue $DATA.
install_rocblas() {
    rm -rf lib
    install -D -m 644 catalogue $DATA
    g++ -shared "$@" -Wl,-soname,librocblas.so.5 -o $LIBRARY
    ln -s librocblas.so.5 lib/librocblas.so
}

is_compressed() { [[ $(head -c 4 "$1" | od -An -tx1) == " 28 b5 2f fd" ]]; }
has_hook() { [[ $(readelf -SW "$1") == *.fatlink.hook* ]]; }

# reads [LIBRARY FILE [EXPECTED]]: the library gets the plain content in every way.
reads() {
    local way
    for way in string path seek size stat; do
        ./user "./${1:-$LIBRARY}" $way "${2:-$DATA}" | cmp - "${3:-catalogue}" || fail "${1:-$LIBRARY} reading by $way"
    done
}

# compress_data [ARGUMENT...]: afterwards $DATA is compressed, and the library reads it.
compress_data() {
    fatlink compress --data -q "${@:-lib}"
    is_compressed $DATA || fail "$DATA is still plain: $(fatlink compress --data "${@:-lib}")"
    reads $LIBRARY
}

# stays_plain REASON [ARGUMENT...]
stays_plain() {
    says "$1" fatlink compress --data "${@:2}"
    cmp $DATA catalogue
}
