find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOMINSIZE
  src/python/arrays.cpp src/python/call.cpp src/python/groups.cpp src/python/kind.cpp
  src/python/module.cpp)
target_link_libraries(_core PRIVATE eaves eaves_internal)
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN)

# The operators' stub comes from the registry of the library just built.
set(stub ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/_ops.pyi)
add_custom_command(
  OUTPUT ${stub}
  COMMAND ${Python_EXECUTABLE} -P ${PROJECT_SOURCE_DIR}/python/eaves/_signatures.py ${stub}
  DEPENDS _core eaves python/eaves/_signatures.py
  VERBATIM)
add_custom_target(eaves_stub ALL DEPENDS ${stub})

install(TARGETS _core LIBRARY DESTINATION eaves)
install(FILES ${stub} DESTINATION eaves)
