# shellcheck shell=bash
. "$PROJECT/tests/cases/embedded/common.sh"

# code_of FILE GPU: prints the code for that GPU in the file's first bundle.
code_of() {
    rm -rf "$WORK/code"
    fatlink extract "$1" --gpu "$2" -o "$WORK/code" --quiet
    cat "$WORK"/code/*.0.*
}
