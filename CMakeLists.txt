cmake_minimum_required(VERSION 3.25)
project(eaves VERSION 0.1.0 LANGUAGES CXX)

option(EAVES_CUDA "Build the CUDA module" OFF)
option(EAVES_MPI "Build eaves::mpi if there is an MPI" ON)
option(EAVES_PYTHON "Build the Python package; pip sets this" OFF)
option(EAVES_TESTS "Build the C++ tests" OFF)
set(EAVES_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
if(NOT PROJECT_IS_TOP_LEVEL)
  # Another project's options reach these files, but must not change a result or leave them slow.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fno-fast-math> "$<$<CONFIG:>:-O3;-DNDEBUG>")
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
include(GNUInstallDirs)

# libeaves finds its modules beside itself. With Python, all of them lie in the package.
if(EAVES_PYTHON)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/eaves)
else()
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()
if(SKBUILD)
  set(CMAKE_INSTALL_LIBDIR eaves)
endif()

# What every part of eaves is compiled with.
add_library(eaves_internal INTERFACE)
target_include_directories(eaves_internal INTERFACE include src)
target_compile_options(eaves_internal INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-Wno-psabi>"
  # Functors' traits, which only the platforms' headers read.
  $<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-unused-const-variable>)
if(EAVES_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE -O1)
  add_compile_options(-fsanitize=${EAVES_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${EAVES_SANITIZE})
else()
  set(moderate_optimization $<$<OR:$<CONFIG:Release>,$<CONFIG:>>:-O2>)
endif()
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# Parsing the system's headers would take half of a small file's time. Arguments name more of them.
function(eaves_precompile target)
  set(headers algorithm array atomic cmath cstring functional memory optional span stdexcept string
    variant vector ${ARGN})
  list(TRANSFORM headers REPLACE "(.+)" "<\\1>")
  target_precompile_headers(${target} PRIVATE ${headers})
  # ccache needs this to see them.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)
endfunction()

# Files that hold functors. They go into libeaves and into every platform's module.
file(GLOB EAVES_OPERATOR_SOURCES CONFIGURE_DEPENDS src/ops/*/*.cpp)
list(APPEND EAVES_OPERATOR_SOURCES
  ${PROJECT_SOURCE_DIR}/src/skeleton/basic.cpp
  ${PROJECT_SOURCE_DIR}/src/skeleton/channel_steps.cpp
  ${PROJECT_SOURCE_DIR}/src/skeleton/index_lists.cpp
  ${PROJECT_SOURCE_DIR}/src/skeleton/reduce_derivatives.cpp)

file(GLOB operator_headers CONFIGURE_DEPENDS include/eaves/ops/*.h)
add_custom_command(
  OUTPUT operator_headers.cpp
  COMMAND ${CMAKE_COMMAND} "-DHEADERS=${operator_headers}" -DOUTPUT=operator_headers.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/EmbedHeaders.cmake
  DEPENDS ${operator_headers} cmake/EmbedHeaders.cmake
  VERBATIM)

file(GLOB library_sources CONFIGURE_DEPENDS src/core/*.cpp src/skeleton/*.cpp src/platform/*.cpp
  src/distributed/*.cpp)
add_library(eaves SHARED ${library_sources} ${EAVES_OPERATOR_SOURCES} operator_headers.cpp)
add_library(eaves::eaves ALIAS eaves)
target_include_directories(eaves PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(eaves PUBLIC cxx_std_20)
eaves_precompile(eaves)
target_compile_options(eaves PRIVATE -fno-semantic-interposition ${moderate_optimization})
set_source_files_properties(src/platform/loader.cpp PROPERTIES
  COMPILE_DEFINITIONS EAVES_VERSION="${PROJECT_VERSION}")
target_link_libraries(eaves PRIVATE $<BUILD_INTERFACE:eaves_internal> ${CMAKE_DL_LIBS})
target_link_options(eaves PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/eaves.map)

include(cmake/Libraries.cmake)
include(cmake/Platforms.cmake)
include(cmake/Cuda.cmake)
include(cmake/Aclnn.cmake)
include(cmake/Mpi.cmake)
if(EAVES_PYTHON)
  include(cmake/Python.cmake)
endif()

install(TARGETS eaves EXPORT eaves LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
if(NOT SKBUILD)
  include(CMakePackageConfigHelpers)
  set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/eaves)
  write_basic_package_version_file(eavesConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  install(DIRECTORY include/eaves TYPE INCLUDE)
  install(EXPORT eaves NAMESPACE eaves:: FILE eavesTargets.cmake DESTINATION ${package_dir})
  install(FILES cmake/eavesConfig.cmake ${PROJECT_BINARY_DIR}/eavesConfigVersion.cmake
    DESTINATION ${package_dir})
endif()

if(EAVES_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/emulation)
endif()
