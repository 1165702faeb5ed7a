# find_package(Fatlink) gives:
#
#   Fatlink::fatlink
#     The program, as an imported target. Set FATLINK_EXECUTABLE to choose one.
#
#   fatlink_link_targets(<target>...)
#     Links these executables and shared libraries through fatlink, which compresses their fat binaries.
#
#   fatlink_add_fat_binary(<name> OUTPUT <file> OBJECTS <object>... [OPTIONS <option>...] [EXCLUDE_FROM_ALL])
#     Adds the target <name>, which runs `fatlink build` with the options on AMDGPU kernel objects. An object is a
#     file, the output of a custom command, or $<TARGET_OBJECTS:...>. A relative OUTPUT is in the binary directory.

cmake_policy(PUSH)
cmake_policy(VERSION 3.25...4.0)

if(NOT TARGET Fatlink::fatlink)
  # The cache is asked, since a toolchain file may hide what was given with -D behind a variable of its own.
  foreach(_fatlink_linker IN ITEMS "$CACHE{CMAKE_LINKER}" "${CMAKE_LINKER}")
    if(NOT FATLINK_EXECUTABLE AND EXISTS "${_fatlink_linker}")
      file(REAL_PATH "${_fatlink_linker}" _fatlink_linker)
      if(_fatlink_linker MATCHES "/fatlink[^/]*$")
        set(FATLINK_EXECUTABLE "${_fatlink_linker}" CACHE FILEPATH "The fatlink program" FORCE)
      endif()
    endif()
  endforeach()
  unset(_fatlink_linker)
  # This file lies in a shim, in PREFIX/share/cmake/Fatlink, or in a Python environment's site-packages/fatlink/cmake.
  set(_fatlink_hints bin ../../../bin ../../../Scripts ../../../../../bin ../../../../Scripts)
  list(TRANSFORM _fatlink_hints PREPEND "${CMAKE_CURRENT_LIST_DIR}/")
  find_program(FATLINK_EXECUTABLE fatlink HINTS ${_fatlink_hints} NO_CMAKE_FIND_ROOT_PATH DOC "The fatlink program")
  unset(_fatlink_hints)

  if(NOT FATLINK_EXECUTABLE)
    set(Fatlink_FOUND FALSE)
    set(Fatlink_NOT_FOUND_MESSAGE "fatlink is not on PATH; set FATLINK_EXECUTABLE to it")
    cmake_policy(POP)
    return()
  endif()
  add_executable(Fatlink::fatlink IMPORTED GLOBAL)
  set_target_properties(Fatlink::fatlink PROPERTIES IMPORTED_LOCATION "${FATLINK_EXECUTABLE}")
endif()

# Sets <result> to the option that makes gcc and clang take their linker from a shim in the build tree.
function(_fatlink_link_option result)
  set(shim "${CMAKE_BINARY_DIR}/CMakeFiles/fatlink")
  get_property(made GLOBAL PROPERTY _FATLINK_SHIM_MADE)
  if(NOT made)
    execute_process(COMMAND "${FATLINK_EXECUTABLE}" shim "${shim}" OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
    set_property(GLOBAL PROPERTY _FATLINK_SHIM_MADE TRUE)
    foreach(kind IN ITEMS C CXX HIP EXE_LINKER SHARED_LINKER MODULE_LINKER)
      if(CMAKE_${kind}_FLAGS MATCHES "(^| )((--ld-path=|-fuse-ld=/|-fuse-ld=lld-)[^ ]*)")
        message(WARNING "${CMAKE_MATCH_2} in CMAKE_${kind}_FLAGS makes links go around fatlink. "
                        "Remove it, and name that linker in the environment variable FATLINK_LD instead.")
      endif()
    endforeach()
  endif()

  string(REPLACE ">" "$<ANGLE-R>" shim "${shim}")
  # nvcc, and the drivers of other languages, do not know -B.
  set(${result} "$<$<LINK_LANGUAGE:C,CXX,HIP,Fortran,ASM>:-B${shim}/>" PARENT_SCOPE)
endfunction()

function(fatlink_link_targets)
  _fatlink_link_option(option)
  foreach(target IN LISTS ARGN)
    target_link_options("${target}" PRIVATE "${option}")
  endforeach()
endfunction()

function(fatlink_add_fat_binary name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "EXCLUDE_FROM_ALL" "OUTPUT" "OBJECTS;OPTIONS")
  if(NOT arg_OUTPUT OR NOT arg_OBJECTS OR DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: fatlink_add_fat_binary(<name> OUTPUT <file> OBJECTS <object>... "
                        "[OPTIONS <option>...] [EXCLUDE_FROM_ALL])")
  endif()
  cmake_path(ABSOLUTE_PATH arg_OUTPUT BASE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  cmake_path(GET arg_OUTPUT PARENT_PATH output_directory)

  set(objects "")
  foreach(object IN LISTS arg_OBJECTS)
    if(NOT object MATCHES "^(/|\\$<)")
      # As with any source of a target, a relative path is in the source directory if it exists there.
      if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/${object}")
        cmake_path(ABSOLUTE_PATH object)
      else()
        cmake_path(ABSOLUTE_PATH object BASE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
      endif()
    endif()
    list(APPEND objects "${object}")
  endforeach()
  string(REGEX MATCHALL "\\$<TARGET_OBJECTS:[^>]+" libraries "${objects}")
  list(TRANSFORM libraries REPLACE "^\\$<TARGET_OBJECTS:" "")

  # Thousands of objects do not fit on a command line.
  set(list_file "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${name}-$<CONFIG>.objects")
  file(GENERATE OUTPUT "${list_file}" CONTENT "\"$<JOIN:${objects},\"\n\">\"\n")

  add_custom_command(
    OUTPUT "${arg_OUTPUT}"
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${output_directory}"
    COMMAND Fatlink::fatlink build "@${list_file}" -o "${arg_OUTPUT}" ${arg_OPTIONS}
    DEPENDS ${objects} ${libraries} "${list_file}"
    COMMENT "Building fat binary ${name}"
    VERBATIM)
  if(arg_EXCLUDE_FROM_ALL)
    add_custom_target("${name}" DEPENDS "${arg_OUTPUT}")
  else()
    add_custom_target("${name}" ALL DEPENDS "${arg_OUTPUT}")
  endif()
endfunction()

cmake_policy(POP)
