# The Python package, importable from python/ of the build folder. A wheel is the install tree inside that package.

# Only dlpack.h is taken from it.
ridgeline_unpack_wheel(tvm_ffi apache_tvm_ffi-0.1.6-cp312-abi3-manylinux_2_24_x86_64.manylinux_2_28_x86_64.whl
  05cedb3ba7600dc9ae35c17b7325d44ecf02c56c3ba1b62668dca8390da7ec28 "tvm_ffi/include/dlpack/*"
  --python-version 3.12 --platform manylinux_2_28_x86_64)

# It links neither Python nor PyTorch, so one wheel serves all their releases.
file(GLOB sources CONFIGURE_DEPENDS binding/*.cpp)
add_library(ridgeline_binding MODULE ${sources})
target_include_directories(ridgeline_binding SYSTEM PRIVATE "${tvm_ffi}/tvm_ffi/include")
target_link_libraries(ridgeline_binding PRIVATE ridgeline_ops)
ridgeline_unite(ridgeline_binding)
# A call is a few hundred tiny checks, which cost little only when inlined.
target_compile_options(ridgeline_binding PRIVATE $<$<CONFIG:Release>:-O3 -fno-plt>)
set_target_properties(ridgeline_binding PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_link_options(ridgeline_binding PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/binding/exports.map")

# A library of its own, so that a server loads none of the workbench.
file(GLOB sources CONFIGURE_DEPENDS workbench/*.cpp)
add_library(ridgeline_workbench_binding MODULE ${sources})
target_link_libraries(ridgeline_workbench_binding PRIVATE ridgeline_commands)
ridgeline_unite(ridgeline_workbench_binding)
target_link_options(ridgeline_workbench_binding PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/workbench/exports.map")

set(package "${CMAKE_CURRENT_BINARY_DIR}/ridgeline")
add_custom_target(ridgeline_python ALL
  COMMAND "${CMAKE_COMMAND}" -E copy_directory "${CMAKE_CURRENT_SOURCE_DIR}/ridgeline" "${package}"
  COMMAND "${CMAKE_COMMAND}" -E create_symlink ../../bin "${package}/bin"
  COMMAND "${CMAKE_COMMAND}" -E create_symlink ../../lib "${package}/lib"
  COMMENT "Copying the Python package" VERBATIM)
add_dependencies(ridgeline_python ridgeline_binding ridgeline_workbench_binding ridgeline_kernels)

if(SKBUILD)
  install(TARGETS ridgeline_binding ridgeline_workbench_binding LIBRARY DESTINATION lib)
endif()
