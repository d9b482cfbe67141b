# The CUDA module.

# A source has one language and one set of flags, so other compilers get each operator file by way
# of a file that includes it.
function(eaves_wrap_operator_sources result folder extension)
  set(wrappers "")
  foreach(source IN LISTS EAVES_OPERATOR_SOURCES)
    file(RELATIVE_PATH unit ${PROJECT_SOURCE_DIR} ${source})
    set(wrapper ${PROJECT_BINARY_DIR}/${folder}/${unit}.${extension})
    file(CONFIGURE OUTPUT ${wrapper} CONTENT "#define EAVES_UNIT \"${unit}\"\n#include <${unit}>\n")
    list(APPEND wrappers ${wrapper})
  endforeach()
  set(${result} ${wrappers} PARENT_SCOPE)
endfunction()

if(NOT EAVES_CUDA)
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
# CMake knows this flag only from 3.25.2 on, and Debian 12 has 3.25.1.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.1)
  message(FATAL_ERROR "eaves needs CUDA 12.1 or later, for kernel arguments of over 4 KiB")
endif()

# Toolkits from pip have no libcublasLt.so or libcufft.so, only the files with a version.
get_filename_component(toolkit ${CMAKE_CUDA_COMPILER}/../.. ABSOLUTE)
string(REGEX MATCH "^[0-9]+" major ${CMAKE_CUDA_COMPILER_VERSION})
find_library(EAVES_CUBLASLT_LIBRARY NAMES cublasLt libcublasLt.so.${major} REQUIRED
  HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} ${toolkit}/lib64 ${toolkit}/lib NO_CMAKE_PATH)
math(EXPR cufft_major "${major} - 1")
find_library(EAVES_CUFFT_LIBRARY NAMES cufft libcufft.so.${cufft_major} REQUIRED
  HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} ${toolkit}/lib64 ${toolkit}/lib NO_CMAKE_PATH)

# Without cuDNN, convolutions run as products.
find_path(EAVES_CUDNN_INCLUDE cudnn.h HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${toolkit}/include)
find_library(EAVES_CUDNN_LIBRARY NAMES cudnn libcudnn.so.9
  HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} ${toolkit}/lib64 ${toolkit}/lib NO_CMAKE_PATH)

file(GLOB cuda_sources CONFIGURE_DEPENDS src/platform/cuda/*.cu)
list(FILTER cuda_sources EXCLUDE REGEX "/convolution\\.cu$")
eaves_wrap_operator_sources(operator_sources cuda cu)
eaves_add_module(cuda platform/cuda/kernels.h ${cuda_sources} ${operator_sources})
target_include_directories(eaves_cuda PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(eaves_cuda PRIVATE ${EAVES_CUBLASLT_LIBRARY} ${EAVES_CUFFT_LIBRARY})
if(EAVES_CUDNN_INCLUDE AND EAVES_CUDNN_LIBRARY)
  target_sources(eaves_cuda PRIVATE src/platform/cuda/convolution.cu)
  set_source_files_properties(src/platform/cuda/convolution.cu PROPERTIES
    INCLUDE_DIRECTORIES ${EAVES_CUDNN_INCLUDE})
  target_link_libraries(eaves_cuda PRIVATE ${EAVES_CUDNN_LIBRARY})
else()
  message(STATUS "cuDNN was not found: convolutions on CUDA will do without it")
endif()
target_compile_options(eaves_cuda PRIVATE --expt-relaxed-constexpr
  -Xcompiler=-ffunction-sections,-fdata-sections,-fvisibility=hidden)
set_target_properties(eaves_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
