"""A copy of Bazel's automatic C++ toolchain whose compiler runs under fatlink. Written by `fatlink bazel`."""

_COMPILER_KEY = '"gcc": "'

_WRAPPER = """#!/bin/sh
exec "${0%%/*}/fatlink" run --quiet -- %s "$@"
"""

_REGISTRATION = """
toolchain(
    name = "toolchain",
    exec_compatible_with = ["@platforms//os:linux", "@platforms//cpu:x86_64"],
    target_compatible_with = ["@platforms//os:linux", "@platforms//cpu:x86_64"],
    toolchain = "@fatlink_cc//:cc-compiler-k8",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)
"""

def _wrapped_toolchain_impl(ctx):
    before, found, rest = ctx.read(ctx.attr._base).partition(_COMPILER_KEY)
    compiler, _, after = rest.partition('"')
    if not found or "extra_tools/**" not in before:
        fail("fatlink cannot wrap this toolchain; run `fatlink bazel --undo` and see its manual")
    for path in ctx.path(ctx.attr._base).dirname.readdir():
        if path.basename not in ["BUILD", "REPO.bazel", "WORKSPACE"]:
            ctx.symlink(path, path.basename)
    ctx.file("BUILD", before + found + 'extra_tools/cc"' + after)

    # The toolchain makes each file in this directory an input of its actions.
    ctx.symlink(ctx.attr._fatlink, "extra_tools/fatlink")
    quoted = "'%s'" % compiler.replace("'", "'\\''")
    ctx.file("extra_tools/cc", _WRAPPER % (quoted if compiler.startswith("/") else '"${0%/*}"/../' + quoted))

_wrapped_toolchain = repository_rule(
    implementation = _wrapped_toolchain_impl,
    attrs = {
        "_base": attr.label(default = "@local_config_cc//:BUILD"),
        "_fatlink": attr.label(default = ":fatlink"),
    },
)

# A repository of its own, so that no compiler is looked for unless this toolchain is chosen.
_registration = repository_rule(implementation = lambda ctx: ctx.file("BUILD", _REGISTRATION))

def fatlink_toolchain():
    """Called last in WORKSPACE, so that toolchains which the workspace registers itself come first."""
    _wrapped_toolchain(name = "fatlink_cc")
    _registration(name = "fatlink_cc_toolchains")
    native.register_toolchains("@fatlink_cc_toolchains//:all")
