# Eigen, for Fourier transforms and Cholesky factors on the CPU. It is only headers, so those of the
# building machine serve any processor.
find_path(EAVES_EIGEN_INCLUDE unsupported/Eigen/FFT PATH_SUFFIXES eigen3 NO_CMAKE_FIND_ROOT_PATH)
if(NOT EAVES_EIGEN_INCLUDE)
  include(FetchContent)
  FetchContent_Declare(eigen
    GIT_REPOSITORY https://gitlab.com/libeigen/eigen.git
    GIT_TAG 3.4.0
    GIT_SHALLOW ON
    SOURCE_SUBDIR headers-only)
  FetchContent_MakeAvailable(eigen)
  set(EAVES_EIGEN_INCLUDE ${eigen_SOURCE_DIR})
endif()

# Threads are eaves' to start, and the licence check refuses Eigen's few LGPL parts.
function(eaves_use_eigen)
  set_source_files_properties(${ARGN} PROPERTIES
    COMPILE_DEFINITIONS "EIGEN_DONT_PARALLELIZE;EIGEN_MPL2_ONLY"
    COMPILE_OPTIONS "-isystem;${EAVES_EIGEN_INCLUDE}")
endfunction()

eaves_use_eigen(src/platform/cpu/cholesky.cpp src/platform/cpu/fourier.cpp)
