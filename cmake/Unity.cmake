# Most of a file's time in the compiler and in clang-tidy goes to the libraries' headers. So the files of a folder are
# compiled as one unit, and their private names must differ.

function(ridgeline_unite)
  foreach(target IN LISTS ARGN)
    get_target_property(sources ${target} SOURCES)
    foreach(source IN LISTS sources)
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(GET folder FILENAME name)
      set_source_files_properties("${source}" PROPERTIES UNITY_GROUP "${name}")
    endforeach()
    set_target_properties(${target} PROPERTIES UNITY_BUILD ${RIDGELINE_UNITY} UNITY_BUILD_MODE GROUP
      UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
  endforeach()
endfunction()
