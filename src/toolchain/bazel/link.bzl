"""Makes fatlink an input of a link, and has the C++ toolchain's compiler start it. Written by `fatlink bazel`."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")

# A toolchain's own -B comes first, so a directory of tool names would not be searched. gcc and clang each have an option
# that the other refuses, and a toolchain may call either by any name, so the compiler is asked which it is.
_WRITE_OPTIONS = """
version=$("$1" --version) || exit
case $version in
*clang* | *DPC++*) echo "--ld-path=$3" ;;
*) echo "-wrapper $2,run,--quiet,--" ;;
esac >"$4"
"""

def _fatlink_link_options_impl(ctx):
    toolchain = find_cpp_toolchain(ctx)
    link = dict(
        feature_configuration = cc_common.configure_features(
            ctx = ctx,
            cc_toolchain = toolchain,
            requested_features = ctx.features,
            unsupported_features = ctx.disabled_features,
        ),
        action_name = "c++-link-executable",
    )
    options = ctx.actions.declare_file(ctx.label.name + ".rsp")
    ctx.actions.run_shell(
        command = _WRITE_OPTIONS,
        arguments = [cc_common.get_tool_for_action(**link), ctx.file.fatlink.path, ctx.file.linker.path, options.path],
        inputs = toolchain.all_files,
        outputs = [options],
        env = cc_common.get_environment_variables(variables = cc_common.empty_variables(), **link),
        use_default_shell_env = True,
        mnemonic = "FatlinkOptions",
    )

    # cc_shared_library drops the options of a dependency that has no library.
    empty = ctx.actions.declare_file("lib%s.a" % ctx.label.name)
    ctx.actions.write(empty, "!<arch>\n")
    linker_input = cc_common.create_linker_input(
        owner = ctx.label,
        libraries = depset([cc_common.create_library_to_link(actions = ctx.actions, pic_static_library = empty)]),
        user_link_flags = ["@" + options.path],
        additional_inputs = depset([options, ctx.file.fatlink, ctx.file.linker]),
    )
    return [CcInfo(linking_context = cc_common.create_linking_context(linker_inputs = depset([linker_input])))]

fatlink_link_options = rule(
    implementation = _fatlink_link_options_impl,
    attrs = {
        "fatlink": attr.label(allow_single_file = True),
        "linker": attr.label(allow_single_file = True),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    fragments = ["cpp"],
    provides = [CcInfo],
    toolchains = use_cpp_toolchain(),
)
