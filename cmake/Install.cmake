# The package that find_package(feedrail) finds, as the component "cpp". A Python build installs it
# only when asked for by name, so that wheels hold nothing but the extension.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(component COMPONENT cpp)
if(FEEDRAIL_PYTHON)
  list(APPEND component EXCLUDE_FROM_ALL)
endif()
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/feedrail)

install(TARGETS feedrail EXPORT feedrail-targets
  ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR} ${component}
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES cpp/feedrail/feedrail.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/feedrail ${component})
install(DIRECTORY cpp/feedrail/api cpp/feedrail/options
  DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/feedrail ${component}
  FILES_MATCHING PATTERN *.h PATTERN impl EXCLUDE)
install(EXPORT feedrail-targets NAMESPACE feedrail:: DESTINATION ${package_dir} ${component})

if(NOT blosc_archive)
  set(blosc_archive "")  # In place of find_library's NOTFOUND.
endif()
get_target_property(arrow_libraries feedrail_arrow INTERFACE_LINK_LIBRARIES)
get_target_property(blosc_libraries feedrail_blosc INTERFACE_LINK_LIBRARIES)
configure_file(cmake/feedrail-config.cmake.in feedrail-config.cmake @ONLY)
write_basic_package_version_file(feedrail-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/feedrail-config.cmake
  ${PROJECT_BINARY_DIR}/feedrail-config-version.cmake DESTINATION ${package_dir} ${component})
