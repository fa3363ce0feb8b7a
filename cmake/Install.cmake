# The install tree may be moved: the library finds share/ridgeline from where it was loaded.

include(CMakePackageConfigHelpers)

install(TARGETS ridgeline EXPORT ridgeline LIBRARY DESTINATION lib)
install(TARGETS ridgeline-compile RUNTIME DESTINATION bin)
install(DIRECTORY "${PROJECT_SOURCE_DIR}/include/ridgeline" DESTINATION include)
install(DIRECTORY "${RIDGELINE_RESOURCES}" DESTINATION share)
install(FILES "${PROJECT_SOURCE_DIR}/LICENSE" "${PROJECT_SOURCE_DIR}/THIRD_PARTY_NOTICES.md" DESTINATION share/ridgeline)

install(EXPORT ridgeline NAMESPACE ridgeline:: FILE ridgelineConfig.cmake DESTINATION lib/cmake/ridgeline)
write_basic_package_version_file(ridgelineConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/ridgelineConfigVersion.cmake" DESTINATION lib/cmake/ridgeline)
