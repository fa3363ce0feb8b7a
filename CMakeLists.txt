cmake_minimum_required(VERSION 3.22)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS python/ridgeline/__init__.py)
file(STRINGS python/ridgeline/__init__.py version REGEX "^__version__")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(ridgeline VERSION ${version} LANGUAGES CXX)

# A newer compiler's new warnings must not stop a user's build.
set(checked_compiler OFF)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12\\." AND NOT SKBUILD)
  set(checked_compiler ON)
endif()
option(RIDGELINE_WERROR "Treat warnings as errors, in host and device code" ${checked_compiler})
option(RIDGELINE_UNITY "Compile the files of a folder together" ON)
option(RIDGELINE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(RIDGELINE_BINDING "Build the Python package" ${PROJECT_IS_TOP_LEVEL})

include(cmake/Settings.cmake)
include(cmake/Unity.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Wheels.cmake)
include(cmake/Cutlass.cmake)
include(cmake/StandardHeaders.cmake)

# Sets `result` to the .cpp files under the given folders of src/.
function(ridgeline_sources result)
  list(TRANSFORM ARGN REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/src/\\1/*.cpp" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# What all of Ridgeline's own code is compiled with.
add_library(ridgeline_internal INTERFACE)
target_include_directories(ridgeline_internal INTERFACE include src kernels)
target_compile_definitions(ridgeline_internal INTERFACE RIDGELINE_VERSION="${PROJECT_VERSION}")
target_compile_options(ridgeline_internal INTERFACE -Wall -Wextra -Wpedantic $<$<BOOL:${RIDGELINE_WERROR}>:-Werror>)
target_link_libraries(ridgeline_internal INTERFACE
  ridgeline_cuda ridgeline_fmt ridgeline_json ridgeline_toml ridgeline_xxhash ridgeline_zstd
  Threads::Threads ${CMAKE_DL_LIBS})

function(ridgeline_objects name)
  ridgeline_sources(sources ${ARGN})
  add_library(${name} OBJECT ${sources})
  target_link_libraries(${name} PUBLIC ridgeline_internal)
  ridgeline_unite(${name})
endfunction()

ridgeline_objects(ridgeline_objects base arch gpu compile plan runtime)
ridgeline_objects(ridgeline_op_objects ops)
ridgeline_objects(ridgeline_spec_objects spec)
ridgeline_objects(ridgeline_target_objects targets)

add_library(ridgeline_core STATIC $<TARGET_OBJECTS:ridgeline_objects> $<TARGET_OBJECTS:ridgeline_spec_objects>)
target_link_libraries(ridgeline_core PUBLIC ridgeline_internal)

# Ops and targets register themselves, so a linker must take all of their objects, as it would not from an archive.
add_library(ridgeline_ops INTERFACE)
target_link_libraries(ridgeline_ops INTERFACE $<TARGET_OBJECTS:ridgeline_op_objects> ridgeline_core)
add_library(ridgeline_targets INTERFACE)
target_link_libraries(ridgeline_targets INTERFACE $<TARGET_OBJECTS:ridgeline_target_objects> ridgeline_ops)

add_library(ridgeline SHARED
  $<TARGET_OBJECTS:ridgeline_objects> $<TARGET_OBJECTS:ridgeline_op_objects> $<TARGET_OBJECTS:ridgeline_spec_objects>)
add_library(ridgeline::ridgeline ALIAS ridgeline)
target_link_libraries(ridgeline PRIVATE ridgeline_internal)
target_compile_features(ridgeline PUBLIC cxx_std_20)
target_include_directories(ridgeline PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_options(ridgeline PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map" LINKER:-z,defs)
set_target_properties(ridgeline PROPERTIES
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR} LINK_DEPENDS "${PROJECT_SOURCE_DIR}/cmake/exports.map")

include(cmake/Resources.cmake)

ridgeline_sources(sources measure tune explain workbench report)
add_library(ridgeline_workbench STATIC ${sources})
target_link_libraries(ridgeline_workbench PUBLIC ridgeline_core)
include(cmake/Remedies.cmake)

ridgeline_sources(sources cli)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(ridgeline_commands STATIC ${sources})
target_link_libraries(ridgeline_commands PUBLIC ridgeline_targets ridgeline_workbench PRIVATE ridgeline_cli11)

add_executable(ridgeline_cli src/cli/main.cpp)
target_link_libraries(ridgeline_cli PRIVATE ridgeline_commands)
set_target_properties(ridgeline_cli PROPERTIES OUTPUT_NAME ridgeline)
add_dependencies(ridgeline_cli ridgeline_kernels)
install(TARGETS ridgeline_cli RUNTIME DESTINATION bin)

ridgeline_unite(ridgeline_workbench ridgeline_commands)

include(cmake/Install.cmake)

if(RIDGELINE_BINDING)
  add_subdirectory(python)
endif()

add_subdirectory(emulator)

if(RIDGELINE_TESTS)
  enable_testing()
  add_subdirectory(tests)

  add_executable(ridgeline-host-cost benchmarks/host_cost.cpp)
  add_executable(ridgeline-cost-server benchmarks/cost_server.cpp)
  foreach(program IN ITEMS ridgeline-host-cost ridgeline-cost-server)
    target_link_libraries(${program} PRIVATE ridgeline_targets ridgeline_workbench)
    add_dependencies(${program} ridgeline_kernels)
  endforeach()
endif()
