# The CUDA module, built by the host's compiler over stand-ins for CUDA. Python has to preload
# AddressSanitizer to load it: see tools/emulate.sh.
find_package(GTest REQUIRED)

add_library(eaves_emulation_flags INTERFACE)
target_include_directories(eaves_emulation_flags INTERFACE include)
target_link_libraries(eaves_emulation_flags INTERFACE eaves_internal)
set(checks -fsanitize=address,alignment -fno-sanitize-recover=all)

file(GLOB kernel_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/platform/cuda/*.cu)
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX)
eaves_wrap_operator_sources(operator_sources emulation cpp)
add_library(eaves_emulated MODULE EXCLUDE_FROM_ALL ${kernel_sources} ${operator_sources}
  arrays.cpp convolutions.cpp products.cpp streams.cpp threads.cpp transforms.cpp)
eaves_use_eigen(transforms.cpp)
eaves_precompile(eaves_emulated)
target_include_directories(eaves_emulated PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(eaves_emulated PRIVATE EAVES_PLATFORM_HEADER="platform/cuda/kernels.h")
target_compile_options(eaves_emulated PRIVATE -O1 ${checks} -fno-strict-aliasing
  -ffunction-sections -fdata-sections)
set_source_files_properties(threads.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_OPTIONS "-fno-sanitize=all;-fcf-protection=none")
target_link_libraries(eaves_emulated PRIVATE eaves_emulation_flags)
target_link_options(eaves_emulated PRIVATE ${checks} LINKER:--gc-sections LINKER:--wrap=__assert_fail
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/module.map)
set_target_properties(eaves_emulated PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(divider_test divider_test.cpp ${PROJECT_SOURCE_DIR}/src/platform/cuda/space.cu)
target_link_libraries(divider_test PRIVATE eaves_emulation_flags GTest::gtest_main)
add_test(NAME divider COMMAND divider_test)
