# bin/ridgeline-tests holds the tests of every folder here but gpu/, and bin/ridgeline-gpu-tests holds those.
# The target test_<folder> builds one folder's tests alone, as bin/test_<folder>.

include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp)
add_library(ridgeline_test_support STATIC ${sources})
target_include_directories(ridgeline_test_support PUBLIC .)
target_compile_options(ridgeline_test_support PUBLIC $<$<CONFIG:Release>:-O1>)
target_link_libraries(ridgeline_test_support PUBLIC ridgeline_targets ridgeline_workbench GTest::gmock GTest::gtest)
ridgeline_unite(ridgeline_test_support)

function(ridgeline_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE ridgeline_test_support GTest::gtest_main)
  add_dependencies(${name} ridgeline_kernels)
endfunction()

file(GLOB_RECURSE folders CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *_test.cpp)
list(FILTER folders INCLUDE REGEX /)
list(TRANSFORM folders REPLACE "/.*" "")
list(REMOVE_DUPLICATES folders)
list(REMOVE_ITEM folders gpu)

file(GLOB host_tests CONFIGURE_DEPENDS *_test.cpp)
foreach(folder IN LISTS folders)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(test_${folder}_objects OBJECT ${sources})
  target_link_libraries(test_${folder}_objects PRIVATE ridgeline_test_support)
  ridgeline_unite(test_${folder}_objects)
  ridgeline_test_program(test_${folder} EXCLUDE_FROM_ALL $<TARGET_OBJECTS:test_${folder}_objects>)
  list(APPEND host_tests $<TARGET_OBJECTS:test_${folder}_objects>)
endforeach()

ridgeline_test_program(ridgeline-tests ${host_tests})
gtest_discover_tests(ridgeline-tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" PROPERTIES LABELS host TIMEOUT 900)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS gpu/*.cpp)
ridgeline_test_program(ridgeline-gpu-tests ${sources})
ridgeline_unite(ridgeline-gpu-tests)
gtest_discover_tests(ridgeline-gpu-tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" PROPERTIES LABELS gpu TIMEOUT 900 RESOURCE_LOCK gpu)

# The GPU tests that also run on the emulator.
function(ridgeline_emulated_test name filter)
  add_test(NAME "Emulated.${name}" WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    COMMAND "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/emulate" $<TARGET_FILE:ridgeline-gpu-tests> "--gtest_filter=${filter}")
  set_tests_properties("Emulated.${name}" PROPERTIES
    LABELS emulated TIMEOUT 900 FAIL_REGULAR_EXPRESSION "SKIPPED;Running 0 tests" ${ARGN})
endfunction()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS emulated.txt)
file(STRINGS emulated.txt filters REGEX "^[^#]")
foreach(filter IN LISTS filters)
  ridgeline_emulated_test("${filter}" "${filter}")
endforeach()

# Barriers count other arrivals in debug mode. Its kernels are not shipped, so only a few run.
ridgeline_emulated_test(DebugMode "MlaSmall.Rows128:MlaSmall.Rows16PagesOf1" ENVIRONMENT RIDGELINE_DEBUG=1)
# GEMM places its tiles only on as many SMs as an H100 has.
ridgeline_emulated_test(Placement "GemmSmall.UnswappedSplits*:GemmSmall.AnyNumberOfRows*"
  ENVIRONMENT RIDGELINE_EMULATOR_SMS=132)

# The commands, with the tests' own op as their target.
add_executable(ridgeline-doubling programs/doubling.cpp)
target_link_libraries(ridgeline-doubling PRIVATE ridgeline_commands ridgeline_test_support)
foreach(tests IN ITEMS ridgeline-tests ridgeline-gpu-tests test_cli test_explain test_measure test_spec)
  add_dependencies(${tests} ridgeline_cli ridgeline-doubling)
endforeach()
foreach(tests IN ITEMS ridgeline-tests test_cli test_released test_spec)
  add_dependencies(${tests} ridgeline_cli ridgeline_emulator)
endforeach()

add_library(ridgeline_idle_driver SHARED programs/idle_driver.cpp)
target_link_libraries(ridgeline_idle_driver PRIVATE ridgeline_internal)
set_target_properties(ridgeline_idle_driver PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/idle")

set(folder "${CMAKE_CURRENT_BINARY_DIR}/install")
add_test(NAME Install.AMovedTreeServesAnotherProject
  COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/install/relocate.sh" "${PROJECT_SOURCE_DIR}" "${PROJECT_BINARY_DIR}" "${folder}")
set_tests_properties(Install.AMovedTreeServesAnotherProject PROPERTIES LABELS host FIXTURES_SETUP example)
add_test(NAME Install.TheExampleDecodes COMMAND "${folder}/decode/build/decode")
set_tests_properties(Install.TheExampleDecodes PROPERTIES
  LABELS gpu FIXTURES_REQUIRED example SKIP_RETURN_CODE 3 RESOURCE_LOCK gpu)

# Only gives clang-tidy the example's flags.
add_library(example_decode OBJECT EXCLUDE_FROM_ALL "${PROJECT_SOURCE_DIR}/examples/decode/decode.cpp")
target_link_libraries(example_decode PRIVATE ridgeline_internal)
