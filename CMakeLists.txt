cmake_minimum_required(VERSION 3.26)
project(feedrail VERSION 0.1.0 LANGUAGES CXX)

option(FEEDRAIL_PYTHON "Build the Python extension module" OFF)
option(FEEDRAIL_TESTS "Build the C++ tests and fuzz targets" OFF)
option(FEEDRAIL_GROUPED "Compile in a few translation units: faster once, slower on each change" OFF)
option(FEEDRAIL_WERROR "Treat warnings as errors" OFF)
set(FEEDRAIL_ENGINE "" CACHE FILEPATH
  "A libfeedrail.a of these sources, which the extension then links in place of compiling its own")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/Dependencies.cmake)

set(FEEDRAIL_WARNINGS -Wall -Wextra -Wno-missing-field-initializers
    $<$<BOOL:${FEEDRAIL_WERROR}>:-Werror>
    # GCC 12 raises these falsely inside the standard library's strings and Arrow's Result.
    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-stringop-overflow -Wno-array-bounds -Wno-maybe-uninitialized>
    # In a unity batch, a source looks like a header to it.
    $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS cpp/feedrail/*.cc)
add_library(feedrail STATIC ${engine_sources})
add_library(feedrail::feedrail ALIAS feedrail)
target_include_directories(feedrail PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cpp>)
# The installed package finds these again by itself: see cmake/feedrail-config.cmake.in.
target_link_libraries(feedrail
  PUBLIC $<BUILD_LOCAL_INTERFACE:feedrail_arrow> Threads::Threads
  PRIVATE $<BUILD_LOCAL_INTERFACE:feedrail_json> $<BUILD_LOCAL_INTERFACE:feedrail_blosc>)
target_compile_features(feedrail INTERFACE cxx_std_20)
target_compile_options(feedrail PRIVATE ${FEEDRAIL_WARNINGS})
target_precompile_headers(feedrail PRIVATE
  <arrow/array.h> <arrow/record_batch.h> <arrow/type.h>
  <algorithm> <condition_variable> <deque> <map> <mutex> <thread>)

include(cmake/Install.cmake)

if(FEEDRAIL_PYTHON)
  add_subdirectory(cpp/bindings)
endif()
if(FEEDRAIL_TESTS)
  add_subdirectory(tests/cpp)
endif()

# Most of a file's compile time goes to templates that every file instantiates, and a batch pays for
# them once. Any sources of a target may share a batch, so their private names must all differ.
# Larger batches are no faster, and at 70 files the compiler needs 2 GB.
foreach(target feedrail _core feedrail_tests)
  if(FEEDRAIL_GROUPED AND TARGET ${target})
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 48)
  endif()
endforeach()
