# The same program as in examples/cpp, with eaves built as a part of the project.
cmake_minimum_required(VERSION 3.25)
project(eaves_embedded LANGUAGES CXX)

set(EAVES_CPU_PLATFORMS native CACHE STRING "Leave this out to run on any CPU")
add_subdirectory(../.. eaves EXCLUDE_FROM_ALL)

add_executable(example ../cpp/example.cpp)
target_link_libraries(example PRIVATE eaves::eaves)
