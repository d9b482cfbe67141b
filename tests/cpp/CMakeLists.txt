find_package(GTest REQUIRED)

set(skip_status 77)
add_library(test_main OBJECT main.cpp)
target_compile_definitions(test_main PRIVATE EAVES_SKIP=${skip_status})
target_link_libraries(test_main PUBLIC eaves eaves_internal GTest::gtest)

function(eaves_add_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_main)
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O1>)
endfunction()

eaves_add_test(api_test api_test.cpp transform_test.cpp sweep_test.cpp)

if(EAVES_CPU_PLATFORMS)
  eaves_add_test(aclnn_test aclnn_test.cpp)
  target_link_libraries(aclnn_test PRIVATE ascendcl)
  add_test(NAME aclnn COMMAND aclnn_test)
endif()

if(EAVES_CPU_PLATFORMS AND NOT EAVES_SANITIZE)
  eaves_add_test(heap_test heap_test.cpp)
  add_test(NAME heap COMMAND heap_test)
endif()

foreach(name IN LISTS EAVES_CPU_PLATFORMS)
  add_library(math_${name} MODULE math_functions.cpp)
  target_link_libraries(math_${name} PRIVATE eaves_internal eaves_${name}_flags)
  set_target_properties(math_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

  add_test(NAME api.${name} COMMAND api_test)
  add_test(NAME math.${name} COMMAND math_test)
  set_tests_properties(api.${name} math.${name} PROPERTIES
    ENVIRONMENT "EAVES_PLATFORM=${name};EAVES_CACHE_BYTES=20000"
    SKIP_RETURN_CODE ${skip_status})

  if(CMAKE_BUILD_TYPE STREQUAL Release AND NOT EAVES_SANITIZE)
    add_test(NAME inlined.${name} COMMAND sh -c
      "${CMAKE_NM} -C $<TARGET_FILE:eaves_${name}> >symbols.${name} && grep -q row_loop symbols.${name} &&
       ! grep -E ' [tT] .*(math::Lazy|math::Dual|RowPass|RowWriter)<' symbols.${name}")
  endif()
endforeach()

eaves_add_test(math_test math_test.cpp)
target_compile_definitions(math_test PRIVATE EAVES_TEST_FOLDER="${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(math_test PRIVATE ${CMAKE_DL_LIBS})
