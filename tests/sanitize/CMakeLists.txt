# A project of its own, because it builds the C++ tests as cheaply as it can: unoptimised, and in
# a few large translation units.
cmake_minimum_required(VERSION 3.26)
project(feedrail_sanitize LANGUAGES CXX)

set(SANITIZER address CACHE STRING "address, which includes undefined behaviour, or thread")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)

set(FEEDRAIL_PYTHON ON)  # Takes Arrow from the pyarrow wheel.
include(${root}/cmake/Dependencies.cmake)

if(SANITIZER STREQUAL "address")
  # A null pointer faults anyway, and a wild one is the address sanitizer's to find. Their checks,
  # and those of dynamic types, would be most of the generated code.
  set(flags -fsanitize=address,undefined,float-cast-overflow
    -fno-sanitize=null,pointer-overflow,vptr -fno-sanitize-recover=all
    $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
else()
  set(flags -fsanitize=thread)
endif()
add_compile_options(-O0 -g1 -w ${flags})
add_link_options(${flags})

set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 48)

file(GLOB_RECURSE engine_sources ${root}/cpp/feedrail/*.cc)
add_library(feedrail OBJECT ${engine_sources})
target_include_directories(feedrail PUBLIC ${root}/cpp)
target_link_libraries(feedrail PUBLIC feedrail_arrow feedrail_json feedrail_blosc Threads::Threads)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_subdirectory(${root}/tests/cpp tests)
target_compile_options(feedrail_tests PRIVATE -O0)  # After their own level.
