# Writes the aclnn operators' C headers to INCLUDE, and their C functions to OUTPUT, from the
# definitions in SOURCES. src/aclnn/function.h shows the form of one.
cmake_minimum_required(VERSION 3.25)

# For each type of parameter: the C type, the kind of Given, and how the definition gets it.
set(type_In "const aclTensor*" in "@")
set(type_Out "const aclTensor*" out "@")
set(type_InOut "const aclTensor*" in_out "@")
set(type_Quantized "const aclTensor*" quantized "@")
set(type_Scalar "const aclScalar*" scalar "@")
set(type_List "const aclTensorList*" list "@.list")
set(type_Sizes "const aclIntArray*" ints "Dims(@.integers)")
set(type_Ints "const aclIntArray*" ints "@.integers")
set(type_Floats "const aclFloatArray*" floats "@.reals")
set(type_Text "const char*" text "@.words")
set(type_DType aclDataType dtype "static_cast<DType>(@.integer)")
set(type_bool bool integer "@.integer != 0")
set(type_int8_t int8_t integer "static_cast<int8_t>(@.integer)")
set(type_int64_t int64_t integer "@.integer")
set(type_float float real "static_cast<float>(@.real)")
set(type_double double real "@.real")
set(role_out "written")
set(role_in_out "changed")

# A known caller includes these, and uses nothing from them.
set(headers addcdiv ger grouped_matmul_v3 logical_not logsoftmax recurrent_gated_delta_rule scatter
  sum)

set(code "#include \"aclnn/call.h\"\n#include \"eaves_aclnn.h\"\n\n")
string(APPEND code "using namespace eaves;\nusing namespace eaves::acl;\n")

foreach(source IN LISTS SOURCES)
  file(READ ${source} content)
  # CMake's lists give these characters a meaning.
  string(REPLACE ";" "<semicolon>" content "${content}")
  string(REPLACE "[" "<open>" content "${content}")
  string(REPLACE "]" "<close>" content "${content}")
  set(pattern "/// aclnn_([a-z0-9_]+)\\.h: ([^\n]*\n(///[^\n]*\n)*)void ([A-Za-z0-9]+)\\(([^)]*)\\)")
  string(REGEX MATCHALL "${pattern}" definitions "${content}")
  foreach(definition IN LISTS definitions)
    string(REGEX MATCH "${pattern}" definition "${definition}")
    set(header ${CMAKE_MATCH_1})
    set(comment "${CMAKE_MATCH_2}")
    set(name ${CMAKE_MATCH_4})
    string(REGEX REPLACE "/\\*|\\*/" "" signature "${CMAKE_MATCH_5}")
    string(REGEX REPLACE ",[ \n]*" ";" parameters "${signature}")

    set(declared "")
    set(givens "")
    set(passed "")
    set(index 0)
    foreach(parameter IN LISTS parameters)
      if(NOT parameter MATCHES "^[ \n]*(Maybe)?([A-Za-z0-9_]+) ([a-z0-9_]+)$")
        message(FATAL_ERROR "${source}: ${name} has the unreadable parameter '${parameter}'")
      endif()
      set(argument ${CMAKE_MATCH_3})
      list(GET type_${CMAKE_MATCH_2} 0 c_type)
      list(GET type_${CMAKE_MATCH_2} 1 kind)
      list(GET type_${CMAKE_MATCH_2} 2 access)
      set(roles ${role_${kind}})
      set(optional false)
      if(CMAKE_MATCH_1)
        list(APPEND roles "may be null")
        set(optional true)
      endif()
      list(JOIN roles ", " roles)
      if(roles)
        set(roles " /* ${roles} */")
      endif()
      string(APPEND declared "\n    ${c_type} ${argument},${roles}")

      set(value ${argument})
      if(kind STREQUAL real)
        set(value "nullptr, 0, ${argument}")
      elseif(NOT c_type MATCHES "\\*")
        set(value "nullptr, ${argument}")
      endif()
      list(APPEND givens "{Given::${kind}, ${optional}, \"${argument}\", ${value}}")
      string(REPLACE "@" "a<open>${index}<close>" access "${access}")
      list(APPEND passed "${access}")
      math(EXPR index "${index} + 1")
    endforeach()
    list(JOIN givens ", " givens)
    list(JOIN passed ", " passed)

    set(first "aclnnStatus aclnn${name}GetWorkspaceSize(${declared}
    uint64_t* workspace_size, aclOpExecutor** executor)")
    set(second "aclnnStatus aclnn${name}(
    void* workspace, uint64_t workspace_size, aclOpExecutor* executor, aclrtStream stream)")
    string(STRIP "${comment}" comment)
    string(REPLACE "\n///" "\n *" comment "${comment}")
    list(APPEND headers ${header})
    string(APPEND text_${header}
      "\n/* ${comment} */\nEAVES_ACL_API ${first};\nEAVES_ACL_API ${second};\n")
    string(APPEND code "
namespace eaves::acl { void ${name}(${signature}); }
static constexpr Definition k${name} = {\"aclnn${name}\", [](const Argument* a) { ${name}(${passed}); }};
${first} { return prepare(k${name}, {${givens}}, workspace_size, executor); }
aclnnStatus aclnn${name}(void*, uint64_t, aclOpExecutor* executor, aclrtStream stream) {
  return launch(k${name}, executor, stream);
}
")
  endforeach()
endforeach()

function(write path content)
  string(REPLACE "<semicolon>" ";" content "${content}")
  string(REPLACE "<open>" "[" content "${content}")
  string(REPLACE "<close>" "]" content "${content}")
  file(WRITE ${path} "${content}")
endfunction()

function(write_header path guard content)
  string(TOUPPER "EAVES_ACLNN_${guard}_H" guard)
  write(${INCLUDE}/${path} "/* aclnn on eaves: an independent implementation, compatible in source only. */
#ifndef ${guard}
#define ${guard}

#include \"aclnn/aclnn_base.h\"
${content}
#endif
")
endfunction()

file(REMOVE_RECURSE ${INCLUDE}/aclnnop)
list(REMOVE_DUPLICATES headers)
list(SORT headers)
foreach(header IN LISTS headers)
  write_header(aclnnop/aclnn_${header}.h ${header} "${text_${header}}")
  string(APPEND all "#include \"aclnnop/aclnn_${header}.h\"\n")
endforeach()
write_header(eaves_aclnn.h all "${all}")
write(${OUTPUT} "${code}")
