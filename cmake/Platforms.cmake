# One kernel module for each platform. They are separate libraries that export one symbol, because
# in a single library the linker could pick a template's AVX copy for a baseline caller.

function(eaves_add_module name header)
  add_library(eaves_${name} MODULE ${ARGN})
  target_compile_definitions(eaves_${name} PRIVATE EAVES_PLATFORM_HEADER="${header}")
  target_link_libraries(eaves_${name} PRIVATE eaves_internal)
  # Dropping unused sections removes the operator functions, and their calls into libeaves.
  target_link_options(eaves_${name} PRIVATE LINKER:--gc-sections
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/platform/module.map)
  add_dependencies(eaves eaves_${name})
  install(TARGETS eaves_${name} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endfunction()

# The flags for each CPU platform. src/platform/loader.cpp checks for the same features.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(all_platforms avx512 avx2 baseline)
  set(avx512_flags -march=skylake-avx512 -maes -mtune=icelake-server -mprefer-vector-width=512)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    # Its own AVX-512 header sets these off, thousands of times.
    list(APPEND avx512_flags -Wno-uninitialized -Wno-maybe-uninitialized)
  endif()
  set(avx512_target HWY_AVX3)
  set(avx2_flags -march=haswell -maes)
  set(avx2_target HWY_AVX2)
  set(baseline_flags -march=x86-64 -mssse3)
  set(baseline_target HWY_SSSE3)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(all_platforms neon)
  # Highway 1.0.3 inlines only into code that may use AES. No kernel does, so any ARMv8 runs it.
  set(neon_flags -march=armv8-a+crypto)
  set(neon_target HWY_STATIC_TARGET)
else()
  message(FATAL_ERROR "eaves has no CPU platform for ${CMAKE_SYSTEM_PROCESSOR}")
endif()
set(EAVES_CPU_PLATFORMS ${all_platforms} CACHE STRING
  "The CPU platforms to build; or all, none, or native for the best that this machine runs")

set(native_platform ${all_platforms})
if("native" IN_LIST EAVES_CPU_PLATFORMS AND "baseline" IN_LIST all_platforms)
  file(STRINGS /proc/cpuinfo features REGEX "^flags" LIMIT_COUNT 1)
  string(REPLACE " " ";" features "${features}")
  set(avx2_features avx2 fma bmi2 aes)
  set(avx512_features ${avx2_features} avx512f avx512vl avx512dq avx512bw)
  set(native_platform baseline)
  foreach(name avx2 avx512)
    list(REMOVE_ITEM ${name}_features ${features})
    if(NOT ${name}_features)
      set(native_platform ${name})
    endif()
  endforeach()
endif()
string(REPLACE native "${native_platform}" EAVES_CPU_PLATFORMS "${EAVES_CPU_PLATFORMS}")
string(REPLACE all "${all_platforms}" EAVES_CPU_PLATFORMS "${EAVES_CPU_PLATFORMS}")
list(REMOVE_ITEM EAVES_CPU_PLATFORMS none "")
list(REMOVE_DUPLICATES EAVES_CPU_PLATFORMS)

# The loader would take a module that an earlier configuration left behind.
foreach(name IN LISTS all_platforms)
  if(NOT name IN_LIST EAVES_CPU_PLATFORMS)
    file(REMOVE ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libeaves_${name}.so)
  endif()
endforeach()

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT EAVES_SANITIZE)
  set(early_scheduling -fschedule-insns -fsched-pressure)
endif()

# A module needs only an operator file's kernels. Told that nothing calls the file's functions, GCC
# drops them before it optimises them.
set(in_module "$<STREQUAL:$<TARGET_PROPERTY:TYPE>,MODULE_LIBRARY>")
set(kernels_only "$<$<AND:$<CXX_COMPILER_ID:GNU>,${in_module}>:-fwhole-program>")

foreach(source IN LISTS EAVES_OPERATOR_SOURCES)
  file(RELATIVE_PATH unit ${PROJECT_SOURCE_DIR} ${source})
  # Kernels are vectorised by hand; -O3 would only clone their loops for each branch. Early
  # scheduling interleaves the two vectors of a step, whose long chains would otherwise stall.
  set_source_files_properties(${source} PROPERTIES
    COMPILE_DEFINITIONS EAVES_UNIT="${unit}"
    COMPILE_OPTIONS "${moderate_optimization};${early_scheduling};${kernels_only}")
endforeach()

if(NOT EAVES_CPU_PLATFORMS)
  return()
endif()

find_package(OpenMP REQUIRED COMPONENTS CXX)

# Only Highway's headers are used: each module has one target, and the loader checks the CPU.
find_path(EAVES_HIGHWAY_INCLUDE hwy/highway.h)
if(NOT EAVES_HIGHWAY_INCLUDE)
  include(FetchContent)
  FetchContent_Declare(highway
    GIT_REPOSITORY https://github.com/google/highway.git
    GIT_TAG 1.2.0
    GIT_SHALLOW ON
    SOURCE_SUBDIR headers-only)
  FetchContent_MakeAvailable(highway)
  set(EAVES_HIGHWAY_INCLUDE ${highway_SOURCE_DIR})
endif()

# Without oneDNN, large float32 products run on the kernel that is meant for 16-bit operands, and
# convolutions run as products.
find_path(EAVES_DNNL_INCLUDE dnnl.h)
find_library(EAVES_DNNL_LIBRARY dnnl)
add_library(eaves_dnnl INTERFACE)
if(EAVES_DNNL_INCLUDE AND EAVES_DNNL_LIBRARY)
  target_include_directories(eaves_dnnl SYSTEM INTERFACE ${EAVES_DNNL_INCLUDE})
  target_link_libraries(eaves_dnnl INTERFACE ${EAVES_DNNL_LIBRARY})
  set_source_files_properties(src/platform/cpu/library.cpp PROPERTIES
    COMPILE_DEFINITIONS EAVES_HAS_DNNL)
else()
  message(STATUS "oneDNN was not found: convolutions and large float32 products will do without it")
endif()

file(GLOB cpu_sources CONFIGURE_DEPENDS src/platform/cpu/*.cpp)
foreach(name IN LISTS EAVES_CPU_PLATFORMS)
  if(NOT name IN_LIST all_platforms)
    message(FATAL_ERROR "EAVES_CPU_PLATFORMS: expected some of ${all_platforms}, got ${name}")
  endif()
  add_library(eaves_${name}_flags INTERFACE)
  target_include_directories(eaves_${name}_flags SYSTEM INTERFACE ${EAVES_HIGHWAY_INCLUDE})
  target_compile_definitions(eaves_${name}_flags INTERFACE
    EAVES_HWY_TARGET=${${name}_target} HWY_COMPILE_ONLY_STATIC HWY_IS_DEBUG_BUILD=0)
  # Neither math flag changes a value. Rows are large aggregates of vectors, which GCC only keeps
  # in registers with a higher limit.
  target_compile_options(eaves_${name}_flags INTERFACE ${${name}_flags}
    -fno-math-errno -fno-trapping-math -fno-strict-aliasing
    $<$<CXX_COMPILER_ID:GNU>:--param=sra-max-scalarization-size-Ospeed=4096>)

  eaves_add_module(${name} platform/cpu/kernels.h ${cpu_sources} ${EAVES_OPERATOR_SOURCES})
  eaves_precompile(eaves_${name} hwy/highway.h)
  target_compile_options(eaves_${name} PRIVATE -ffunction-sections -fdata-sections)
  target_link_libraries(eaves_${name} PRIVATE eaves_${name}_flags eaves_dnnl OpenMP::OpenMP_CXX)
  set_target_properties(eaves_${name} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endforeach()
