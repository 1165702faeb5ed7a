# shellcheck shell=bash disable=SC2034
# Helpers for the two tables. BUNDLER and READER name the tools under test.
. "$(dirname "$0")/../prelude"
THREE=-targets=$HOST,${DEVICE}gfx906,${DEVICE}gfx90a
printf 'first payload\n' >a
printf 'second,\nwith no last newline' >b
printf "the host's text\n" >c

bundler() { "$BUNDLER" "$@"; }
reader() { "$READER" "$@"; }

# three TYPE HOST_FILE OUTPUT [OPTION...]: a bundle of the host file, a and b.
three() { bundler -type="$1" "$THREE" -input="$2" -input=a -input=b -output="$3" "${@:4}"; }

# writes_nothing COMMAND...: for `refuses`. Drops the command's standard output, and exits 2 if it made the file `out`.
writes_nothing() {
    local status=0
    "$@" >/dev/null || status=$?
    if [[ -e out ]]; then return 2; else return $status; fi
}
