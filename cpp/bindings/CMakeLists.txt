feedrail_package_dir(nanobind nanobind_dir)
find_package(nanobind CONFIG REQUIRED PATHS ${nanobind_dir}/cmake NO_DEFAULT_PATH)
feedrail_wheel_library(arrow_python arrow_python)
if(NOT arrow_python)
  find_library(arrow_python_plain arrow_python HINTS ${PYARROW_DIR} REQUIRED)
  set(arrow_python ${arrow_python_plain})
endif()

file(GLOB binding_sources CONFIGURE_DEPENDS *.cc)
if(FEEDRAIL_TESTS)
  file(GLOB worked_examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/extending/*.cc)
  list(APPEND binding_sources ${worked_examples})
endif()
# Checkouts keep their symbols, for profilers.
if(NOT SKBUILD)
  set(keep_symbols NOSTRIP)
endif()
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOMINSIZE ${keep_symbols} ${binding_sources})
# The whole archive, since Python finds steps and formats by name and no symbol refers to them.
if(FEEDRAIL_ENGINE)
  target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/cpp)
  target_link_libraries(_core PRIVATE
    $<LINK_LIBRARY:WHOLE_ARCHIVE,${FEEDRAIL_ENGINE}> feedrail_arrow feedrail_blosc Threads::Threads)
else()
  target_link_libraries(_core PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,feedrail>)
endif()
target_link_libraries(_core PRIVATE feedrail_json Python::NumPy ${arrow_python})
target_include_directories(_core SYSTEM PRIVATE ${PYARROW_DIR}/include)
target_compile_options(_core PRIVATE ${FEEDRAIL_WARNINGS} -O2)
target_precompile_headers(_core PRIVATE
  <nanobind/nanobind.h> <nanobind/stl/optional.h> <nanobind/stl/shared_ptr.h>
  <nanobind/stl/string.h> <nanobind/stl/vector.h>
  <arrow/array.h> <arrow/record_batch.h> <arrow/type.h> <condition_variable> <map> <thread>)
set_target_properties(_core PROPERTIES
  INSTALL_RPATH "$ORIGIN/../pyarrow$<$<NOT:$<BOOL:${SKBUILD}>>:;${PYARROW_DIR}>")

nanobind_add_stub(_core_stub MODULE _core OUTPUT _core.pyi
  PYTHON_PATH $<TARGET_FILE_DIR:_core> DEPENDS _core)

install(TARGETS _core LIBRARY DESTINATION feedrail)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_core.pyi DESTINATION feedrail)
