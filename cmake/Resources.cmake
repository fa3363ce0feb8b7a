# The kernels, cubins and helpers in share/ridgeline.

# The list is a file so that removing a header also counts as a change.
file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/kernels/*")
file(CONFIGURE OUTPUT kernels.list CONTENT "${kernel_files}")
set(copy_kernels "")
if(kernel_files)
  set(copy_kernels
    COMMAND "${CMAKE_COMMAND}" -E copy_directory "${PROJECT_SOURCE_DIR}/kernels" "${RIDGELINE_RESOURCES}/kernels")
endif()

# Shipped cubins are found by name alone, so they must never outlive the headers that they were made from.
add_custom_command(OUTPUT kernels.stamp
  COMMAND "${CMAKE_COMMAND}" -E rm -rf "${RIDGELINE_RESOURCES}/cubins" "${RIDGELINE_RESOURCES}/kernels"
  ${copy_kernels}
  COMMAND "${CMAKE_COMMAND}" -E touch kernels.stamp
  DEPENDS ${kernel_files} "${PROJECT_BINARY_DIR}/kernels.list"
  COMMENT "Copying the kernel headers" VERBATIM)
add_custom_target(ridgeline_kernels ALL DEPENDS kernels.stamp)

configure_file("${PROJECT_SOURCE_DIR}/src/spec/reference.py" "${RIDGELINE_RESOURCES}/reference.py" COPYONLY)
foreach(language IN ITEMS triton cutile cute)
  configure_file("${PROJECT_SOURCE_DIR}/examples/python/${language}_start.py"
    "${RIDGELINE_RESOURCES}/starts/${language}_start.py" COPYONLY)
endforeach()

# Whatever compiles kernels also wants the program that lets it use all cores.
add_executable(ridgeline-compile "${PROJECT_SOURCE_DIR}/src/ship/compile.cpp")
target_link_libraries(ridgeline-compile PRIVATE ridgeline_core)
add_dependencies(ridgeline_kernels ridgeline-compile)

# It is preloaded into a compiler, to learn which files a user's source depends on.
add_library(ridgeline-trace MODULE "${PROJECT_SOURCE_DIR}/src/ship/trace.cpp")
target_link_libraries(ridgeline-trace PRIVATE ridgeline_internal)
# A sanitizer's runtime cannot be brought into another's program.
target_compile_options(ridgeline-trace PRIVATE -fno-sanitize=all)
target_link_options(ridgeline-trace PRIVATE -fno-sanitize=all LINKER:--as-needed)
set_target_properties(ridgeline-trace PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${RIDGELINE_RESOURCES}")
add_dependencies(ridgeline_kernels ridgeline-trace)

add_executable(ridgeline_ship "${PROJECT_SOURCE_DIR}/src/ship/main.cpp")
target_link_libraries(ridgeline_ship PRIVATE ridgeline_targets)
set_target_properties(ridgeline_ship PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/libexec")

add_custom_command(OUTPUT cubins.stamp
  COMMAND "${CMAKE_COMMAND}" -E env "CUDA_HOME=${RIDGELINE_CUDA_INCLUDE}/.."
    $<TARGET_FILE:ridgeline_ship> $<$<BOOL:${RIDGELINE_WERROR}>:--warnings-as-errors>
  COMMAND "${CMAKE_COMMAND}" -E touch cubins.stamp
  DEPENDS ridgeline_ship kernels.stamp
  COMMENT "Compiling the shipped kernels" USES_TERMINAL COMMAND_EXPAND_LISTS VERBATIM)
add_custom_target(ridgeline_cubins ALL DEPENDS cubins.stamp)
add_dependencies(ridgeline_cubins ridgeline_kernels)
