# A stand-in for the NVIDIA driver that runs PTX on the CPU, and bin/emulate, which runs a command on it.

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
# `ridgeline check` loads this copy, whose name no search for the real driver can find.
add_custom_command(TARGET ridgeline_emulator POST_BUILD VERBATIM
  COMMAND "${CMAKE_COMMAND}" -E copy $<TARGET_FILE:ridgeline_emulator> "${RIDGELINE_RESOURCES}/libridgeline-emulator.so")
configure_file(emulate.in "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/emulate" @ONLY)
