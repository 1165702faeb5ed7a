# A HIP program whose fat binary is compressed as it is linked, and OpenCL kernels built into a fat binary.
cmake_minimum_required(VERSION 3.25)
project(example LANGUAGES HIP)

find_package(Fatlink REQUIRED)

add_executable(scale scale.hip)
fatlink_link_targets(scale)

foreach(gpu IN LISTS CMAKE_HIP_ARCHITECTURES)
  add_custom_command(
    OUTPUT fill-${gpu}.o
    COMMAND "${CMAKE_HIP_COMPILER}" -target amdgcn-amd-amdhsa -mcpu=${gpu} -nogpulib -O2
            -c "${PROJECT_SOURCE_DIR}/fill.cl" -o fill-${gpu}.o
    DEPENDS fill.cl
    VERBATIM)
  list(APPEND kernel_objects fill-${gpu}.o)
endforeach()
fatlink_add_fat_binary(kernels OUTPUT kernels.co OBJECTS ${kernel_objects})
