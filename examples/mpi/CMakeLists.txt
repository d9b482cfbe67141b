cmake_minimum_required(VERSION 3.25)
project(eaves_mpi_example LANGUAGES CXX)

find_package(eaves 0.1 REQUIRED COMPONENTS mpi)

add_executable(row_parallel row_parallel.cpp)
target_link_libraries(row_parallel PRIVATE eaves::mpi)
