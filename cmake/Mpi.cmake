# eaves::mpi, where there is an MPI. It is a library of its own, so that libeaves needs none.
if(EAVES_MPI AND NOT SKBUILD_STATE MATCHES "^(wheel|sdist)$" AND NOT CMAKE_CROSSCOMPILING)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET COMPONENTS CXX)
endif()
if(NOT MPI_CXX_FOUND OR NOT EAVES_MPI)
  return()
endif()

find_package(Threads REQUIRED)
add_library(eaves_mpi SHARED src/distributed/mpi/communicator.cpp)
add_library(eaves::mpi ALIAS eaves_mpi)
target_link_libraries(eaves_mpi PUBLIC eaves MPI::MPI_CXX
  PRIVATE Threads::Threads $<BUILD_INTERFACE:eaves_internal>)
target_link_options(eaves_mpi PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/eaves.map)
# Files named libeaves_* are kernel modules.
set_target_properties(eaves_mpi PROPERTIES OUTPUT_NAME eaves-mpi EXPORT_NAME mpi
  INSTALL_RPATH $ORIGIN)
if(NOT SKBUILD)
  install(TARGETS eaves_mpi EXPORT eaves_mpi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  install(EXPORT eaves_mpi NAMESPACE eaves:: FILE eavesMpi.cmake
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/eaves)
endif()
