# Routes every link of an unmodified project through fatlink:
#
#   cmake -DCMAKE_LINKER=<fatlink> -DCMAKE_PROJECT_INCLUDE=<this file> ...
#
# CMake links through the compiler driver and ignores CMAKE_LINKER, so this file gives the driver a directory in which
# the linker is fatlink. The driver still chooses which real linker does the work.

include_guard(DIRECTORY)
include("${CMAKE_CURRENT_LIST_DIR}/FatlinkConfig.cmake")
if(NOT TARGET Fatlink::fatlink)
  message(FATAL_ERROR "${Fatlink_NOT_FOUND_MESSAGE}")
endif()

_fatlink_link_option(_fatlink_option)
add_link_options("${_fatlink_option}")
unset(_fatlink_option)
