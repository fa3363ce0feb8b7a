# Headers that their makers publish in Python wheels.

# Downloads the wheel called `file`, unpacks what matches `pattern`, and sets `result` to the folder. Further arguments
# go to pip.
function(ridgeline_unpack_wheel result file sha256 pattern)
  string(REGEX MATCH "^([^-]+)-([^-]+)" release "${file}")
  set(requirement "${CMAKE_MATCH_1}==${CMAKE_MATCH_2}")
  set(wheel "${RIDGELINE_DOWNLOADS}/${file}")
  string(MAKE_C_IDENTIFIER "${pattern}" part)  # Another release of Ridgeline may unpack another part.
  set(unpacked "${RIDGELINE_DOWNLOADS}/${release}-${part}")
  set(${result} "${unpacked}" PARENT_SCOPE)

  file(LOCK "${RIDGELINE_DOWNLOADS}" DIRECTORY GUARD FUNCTION)
  if(EXISTS "${unpacked}")
    return()
  endif()
  if(NOT EXISTS "${wheel}")
    message(STATUS "Downloading ${requirement}")
    find_program(RIDGELINE_PYTHON python3 REQUIRED)
    # When pip is building Ridgeline, it hides itself through PYTHONPATH.
    execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND "${CMAKE_COMMAND}" -E env --unset=PYTHONPATH
      "${RIDGELINE_PYTHON}" -m pip download --quiet --no-deps --only-binary :all: --dest "${RIDGELINE_DOWNLOADS}"
      ${ARGN} ${requirement})
  endif()
  file(SHA256 "${wheel}" found)
  if(NOT found STREQUAL sha256)
    message(FATAL_ERROR "${wheel} has the SHA-256 ${found}, not ${sha256}. Delete it and build again.")
  endif()
  file(ARCHIVE_EXTRACT INPUT "${wheel}" DESTINATION "${unpacked}.partial" PATTERNS "${pattern}")
  file(RENAME "${unpacked}.partial" "${unpacked}")
endfunction()
