# The aclnn C API, in a folder beside libeaves that is laid out as its callers' builds expect.
set(EAVES_ACLNN_HOME ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/eaves_aclnn)

file(GLOB definitions CONFIGURE_DEPENDS src/aclnn/ops/*.cpp)
add_custom_command(
  OUTPUT aclnn_functions.cpp
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${definitions}" -DINCLUDE=${EAVES_ACLNN_HOME}/include
          -DOUTPUT=aclnn_functions.cpp -P ${PROJECT_SOURCE_DIR}/cmake/AclnnHeaders.cmake
  DEPENDS ${definitions} cmake/AclnnHeaders.cmake
  VERBATIM)
foreach(header acl/acl.h aclnn/aclnn_base.h)
  configure_file(src/aclnn/include/${header} ${EAVES_ACLNN_HOME}/include/${header} COPYONLY)
endforeach()

# It reaches libeaves through the public API alone, and has its own copy of the checks.
file(GLOB runtime CONFIGURE_DEPENDS src/aclnn/*.cpp)
add_library(ascendcl SHARED ${runtime} ${definitions} aclnn_functions.cpp
  src/core/check.cpp src/core/layout.cpp src/core/overlap.cpp src/core/promotion.cpp)
target_include_directories(ascendcl PRIVATE src/aclnn/include PUBLIC ${EAVES_ACLNN_HOME}/include)
target_compile_options(ascendcl PRIVATE ${moderate_optimization})
eaves_precompile(ascendcl)
target_link_libraries(ascendcl PRIVATE eaves eaves_internal)
target_link_options(ascendcl PRIVATE LINKER:--no-undefined
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/aclnn/exports.map)

# Callers link these too. They only lead to the first, as a wheel cannot hold symbolic links.
set(aliases nnopbase opapi acl_op_compiler)
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
foreach(alias IN LISTS aliases)
  add_library(${alias} SHARED ${PROJECT_BINARY_DIR}/empty.cpp)
  target_link_libraries(${alias} PRIVATE ascendcl)
  target_link_options(${alias} PRIVATE LINKER:--no-as-needed)
endforeach()

set_target_properties(ascendcl ${aliases} PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${EAVES_ACLNN_HOME}/lib64
  INSTALL_RPATH "$ORIGIN;$ORIGIN/../..")
install(TARGETS ascendcl ${aliases} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/eaves_aclnn/lib64)
install(DIRECTORY ${EAVES_ACLNN_HOME}/include DESTINATION ${CMAKE_INSTALL_LIBDIR}/eaves_aclnn)
