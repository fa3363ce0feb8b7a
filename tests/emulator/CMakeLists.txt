# A stand-in for the NVIDIA driver that runs PTX on the CPU, bin/emulate, and the tests that use them.

set(folder "${PROJECT_BINARY_DIR}/emulator")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(ridgeline_emulator SHARED ${sources})
target_include_directories(ridgeline_emulator PRIVATE ..)
target_link_libraries(ridgeline_emulator PRIVATE ridgeline_core)
ridgeline_unite(ridgeline_emulator)
# Every operation must round as its PTX says.
target_compile_options(ridgeline_emulator PRIVATE -ffp-contract=off -fno-math-errno -fno-strict-aliasing)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_compile_options(ridgeline_emulator PRIVATE -march=x86-64-v3)
endif()
target_link_options(ridgeline_emulator PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" LINKER:-z,defs)
set_target_properties(ridgeline_emulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${folder}")
configure_file(emulate.in "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/emulate" @ONLY)

function(ridgeline_emulated_test name filter)
  add_test(NAME "Emulated.${name}" WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    COMMAND "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/emulate" $<TARGET_FILE:ridgeline-gpu-tests> "--gtest_filter=${filter}")
  set_tests_properties("Emulated.${name}" PROPERTIES
    LABELS emulated TIMEOUT 900 FAIL_REGULAR_EXPRESSION "SKIPPED;Running 0 tests" ${ARGN})
endfunction()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS tests.txt)
file(STRINGS tests.txt filters REGEX "^[^#]")
foreach(filter IN LISTS filters)
  ridgeline_emulated_test("${filter}" "${filter}")
endforeach()

# Barriers count other arrivals in debug mode. Its kernels are not shipped, so only a few run.
ridgeline_emulated_test(DebugMode "MlaSmall.Rows128:MlaSmall.Rows16PagesOf1" ENVIRONMENT RIDGELINE_DEBUG=1)
