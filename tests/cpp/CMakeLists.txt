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

if(EAVES_CPU_PLATFORMS AND TARGET eaves_mpi)
  add_executable(mpi_test mpi_test.cpp)
  target_link_libraries(mpi_test PRIVATE eaves_mpi eaves_internal GTest::gtest)
  target_compile_options(mpi_test PRIVATE $<$<CONFIG:Release>:-O1>)
  add_executable(row_parallel ${PROJECT_SOURCE_DIR}/examples/mpi/row_parallel.cpp)
  target_link_libraries(row_parallel PRIVATE eaves_mpi)

  # Open MPI's settings: any user, more ranks than cores, and loopback alone. It leaks by itself.
  set(mpi_settings OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
    OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo
    OMPI_MCA_oob_tcp_if_include=lo OMP_NUM_THREADS=1 ASAN_OPTIONS=detect_leaks=0)
  function(eaves_add_mpi_test name ranks program)
    add_test(NAME mpi.${name} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks}
      $<TARGET_FILE:${program}> ${ARGN})
    set_tests_properties(mpi.${name} PROPERTIES ENVIRONMENT "${mpi_settings}" TIMEOUT 600)
  endfunction()

  eaves_add_mpi_test(2 2 mpi_test)
  eaves_add_mpi_test(3 3 mpi_test single)
  eaves_add_mpi_test(4 4 mpi_test)
  eaves_add_mpi_test(death 2 mpi_test --gtest_also_run_disabled_tests --gtest_filter=*Dies*)
  set_property(TEST mpi.death APPEND PROPERTY ENVIRONMENT OMPI_MCA_orte_allowed_exit_without_sync=1
    PRTE_MCA_prte_allowed_exit_without_sync=1)
  set_tests_properties(mpi.death PROPERTIES
    PASS_REGULAR_EXPRESSION "matmul_all_reduce: group: (rank 1 did not answer|MPI says)")
  eaves_add_mpi_test(example 2 row_parallel 4)
  set_tests_properties(mpi.example PROPERTIES PASS_REGULAR_EXPRESSION "y: 3\n")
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
