cmake_minimum_required(VERSION 3.26)
project(on_s3 LANGUAGES CXX)

find_package(feedrail REQUIRED)

add_executable(on_s3 main.cc)
target_link_libraries(on_s3 PRIVATE feedrail::feedrail)
