# shellcheck shell=bash
# A Bazel workspace that needs no network, and a remote-execution server on loopback.
# shellcheck source=../prelude
. "$(dirname "${BASH_SOURCE[0]}")/../prelude"

# conda-forge's Bazel comes unpacked, with helpers that find their libraries by a relative path. Bazel writes to that
# directory, so it gets a copy.
mkdir -p share/bazel
cp -a "$REFERENCES/bazel/share/bazel/install" share/bazel
ln -s "$REFERENCES/bazel/lib" lib

bazel() {
    HOME=$WORK JAVA_HOME=$REFERENCES/bazel/lib/jvm "$REFERENCES/bazel/bin/bazel-real" --nosystem_rc --max_idle_secs=120 \
        --output_user_root="$WORK/share/bazel" --output_base="$WORK/output" \
        --host_jvm_args=-XX:TieredStopAtLevel=1 --host_jvm_args=-XX:+UseSerialGC "$@"
}

stop_servers() {
    [[ ! -v executor_process ]] || { kill "$executor_process" && wait "$executor_process"; } || true
    [[ ! -e $WORK/output/server ]] || (cd "$WORK/workspace" && bazel shutdown) || true
    chmod -R u+rwX "$WORK"
    rm -rf "$WORK"
}
trap stop_servers EXIT

# Makes a workspace and enters it. Its built-in repositories are stubs, which Bazel would otherwise download.
offline_workspace() {
    mkdir -p workspace/stub/{cc,java,python}
    cd workspace || exit
    touch stub/{WORKSPACE,BUILD,{cc,java,python}/BUILD}
    local rule
    for rule in cc_library cc_binary cc_toolchain cc_toolchain_suite; do
        echo "def $rule(**arguments): native.$rule(**arguments)"
    done >stub/cc/defs.bzl
    printf 'def %s(**arguments): pass\n' java_{binary,library,import,runtime,toolchain} >stub/java/defs.bzl
    printf 'def %s(**arguments): pass\n' py_{binary,library,test} >stub/python/defs.bzl
    echo 'def bzl_library(**arguments): pass' >stub/bzl_library.bzl
    printf 'def %s(): pass\n' rules_java_{dependencies,toolchains} >stub/java/repositories.bzl
    printf 'local_repository(name = "%s", path = "stub")\n' rules_{cc,java,python} bazel_skylib >WORKSPACE
    echo 'common --noenable_bzlmod --experimental_repository_disable_download' >.bazelrc
}

# Starts buildbox-casd, and sets `remote` to Bazel's options for it. Its actions see the system, and neither fatlink nor
# the workspace.
start_executor() {
    local buildbox=$REFERENCES/buildbox/buildstream/subprojects/buildbox directory port mounts=()
    port=$(python3 -c 'import socket; s = socket.create_server(("127.0.0.1", 0)); print(s.getsockname()[1])')
    for directory in /usr /bin /lib /lib64 /etc; do mounts+=("--runner-arg=--bind-mount=$directory:$directory"); done
    mkdir "$WORK/executor"
    BUILDBOX_STAGER=hardlink "$buildbox/buildbox-casd" --bind="127.0.0.1:$port" --reserved=0 \
        --buildbox-run="$buildbox/buildbox-run" "${mounts[@]}" "$WORK/executor" &>"$WORK/executor.log" &
    executor_process=$!
    until (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do
        kill -0 "$executor_process" || fail "buildbox-casd: $(<"$WORK/executor.log")"
        sleep 0.1
    done
    # shellcheck disable=SC2034 # The cases use it.
    remote=(--remote_executor="grpc://127.0.0.1:$port" --spawn_strategy=remote)
}
