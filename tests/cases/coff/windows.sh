# shellcheck shell=bash
# Builds Windows files with LLVM alone. Nothing here runs them.

# windows_object NAME FLAG...: NAME.o, as hip_object makes it, for Microsoft's ABI.
windows_object() { hip_object "$1" --target=x86_64-pc-windows-msvc -mno-incremental-linker-compatible "${@:2}"; }

# import_library DLL: hip.lib, which imports the HIP runtime from a DLL of this name.
import_library() {
    printf '%s\n' "LIBRARY $1" EXPORTS __hip{Register{FatBinary,Function,Var},UnregisterFatBinary,PopCallConfiguration} \
        hipLaunchKernel >hip.def
    "$LLVM/llvm-dlltool" -m i386:x86-64 -d hip.def -l hip.lib
}

# link_image OUT ARG...: a DLL or program with no C library, whose entry point runs the constructors.
link_image() {
    [[ -e hip.lib ]] || import_library amdhip64_7.dll
    [[ -e start.obj ]] || "$LLVM/clang" --target=x86_64-pc-windows-msvc -O1 -c -xc - -o start.obj <<'C'
typedef void (*constructor)(void);
__attribute__((section(".CRT$XCA"))) const constructor first = 0;
__attribute__((section(".CRT$XCZ"))) const constructor last = 0;
int atexit(constructor destructor) { return 0; }
void *__delayLoadHelper2(void) { return 0; }
int start(void *module, int reason) {
    for (const constructor *volatile next = &first; reason == 1 && next != &last; next++)
        if (*next) (*next)();
    return 1;
}
C
    local kind=/dll
    [[ $1 == *.exe ]] && kind=/subsystem:console
    "$LLVM/lld-link" $kind /entry:start /nodefaultlib /noimplib /timestamp:0 start.obj hip.lib "/out:$1" "${@:2}"
}

# registered IMAGE [DIRECTORY]: follows each wrapper as Windows would map it, and prints the first four bytes there.
# Fails unless the layout and the checksum are valid. Writes what each wrapper leads to into DIRECTORY.
registered() { python3 "$PROJECT/tests/cases/coff/registered.py" "$@"; }

# code_of FILE [OPTION...]: a checksum for each of its code objects, in order.
code_of() {
    rm -rf code
    fatlink extract "$@" -o code >/dev/null
    cat code/* | cksum
}

# shrinks FILE COMMAND...: the command, given the file, makes it smaller.
shrinks() {
    local before
    before=$(stat -c %s "$1")
    fatlink "${@:2}" "$1"
    (($(stat -c %s "$1") < before)) || fail "${*:2} did not shrink $1"
}

# is_skipped REASON FILE COMMAND...: the command leaves the file as it is, and says why.
is_skipped() {
    cp "$2" untouched
    says "$1" fatlink "${@:3}" "$2"
    cmp "$2" untouched
}
