# A project of its own, because libFuzzer needs Clang and the code under test needs sanitizers.
cmake_minimum_required(VERSION 3.26)
project(feedrail_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(root ${PROJECT_SOURCE_DIR}/../..)
set(engine ${root}/cpp/feedrail)

set(FEEDRAIL_PYTHON ON)  # Takes Arrow from the pyarrow wheel.
include(${root}/cmake/Dependencies.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS
  ${engine}/core/*.cc ${engine}/exec/*.cc ${engine}/formats/*.cc ${engine}/jobs/*.cc
  ${engine}/loader/*.cc
  ${engine}/operators/*.cc ${engine}/plan/*.cc ${engine}/stats/*.cc ${engine}/storage/*.cc)
list(FILTER sources EXCLUDE REGEX "/buffer_pool\\.cc$")
add_executable(fuzz entry.cc exact_pool.cc file_targets.cc index_target.cc
  row_file_target.cc state_target.cc storage_target.cc
  ${sources})
target_include_directories(fuzz PRIVATE ${root}/cpp)
target_link_libraries(fuzz PRIVATE feedrail_arrow Threads::Threads feedrail_json feedrail_blosc)
target_precompile_headers(fuzz PRIVATE
  <arrow/api.h> <arrow/io/interfaces.h> <algorithm> <charconv> <chrono> <condition_variable>
  <deque> <functional> <map> <mutex> <set> <span> <thread> <unordered_set>)
# Unoptimised, and without the checks on every pointer, it builds in a third of the time. The
# address sanitizer still sees a bad access.
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
  -fno-sanitize=vptr,function,null,alignment,object-size,pointer-overflow)
target_compile_options(fuzz PRIVATE -gline-tables-only -D_GLIBCXX_ASSERTIONS ${sanitizers})
target_link_options(fuzz PRIVATE ${sanitizers})
