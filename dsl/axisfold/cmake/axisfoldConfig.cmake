# axisfold_add_library(<target> SOURCE <file.py or module>...
#                      [NAME <prefix>] [OPS <op>...] [DTYPES <dtype>...] [METAL] [CUDA] [NO_POOL]
#                      [TARGETS <target>...] [ENTRIES <entry>...] [INSIDE <size>...]
#                      [SINGLE_FILE] [BANNER <file>])
#
# Adds a static library of generated kernels, with the header <prefix>.h. The prefix defaults to
# the target's name. METAL adds <prefix>_metal.h, with the launch plans and the Metal source.
# CUDA adds <prefix>_cuda.h; the project must have enabled that language.

cmake_policy(VERSION 3.20)
enable_language(C)
find_package(Threads QUIET)

# The generator runs on the build machine, even when cross-compiling. The hints are the
# environment that this file is installed in, and that of a checkout.
find_program(AXISFOLD_EXECUTABLE axisfold REQUIRED NO_CMAKE_FIND_ROOT_PATH
             HINTS "${CMAKE_CURRENT_LIST_DIR}/../../../../../bin"
                   "${CMAKE_CURRENT_LIST_DIR}/../../../../Scripts"
                   "${CMAKE_CURRENT_LIST_DIR}/../../../.venv/bin")

function(_axisfold_note_options target)
  get_property(options TARGET ${target} PROPERTY COMPILE_OPTIONS)
  set_property(TARGET ${target} PROPERTY AXISFOLD_OPTIONS "${options}")
endfunction()

# A generator expression for whether the last -O option that a target inherits optimises it.
# -Ofast does not count, as it must be overridden.
function(_axisfold_is_optimised target result)
  separate_arguments(options NATIVE_COMMAND "${CMAKE_C_FLAGS}")
  set(level "^[-/]O([0-3dgsxz]|fast)?$")
  list(FILTER options INCLUDE REGEX "${level}")
  list(JOIN options "" levels)
  foreach(config IN LISTS CMAKE_CONFIGURATION_TYPES CMAKE_BUILD_TYPE)
    string(TOUPPER "${config}" upper)
    separate_arguments(options NATIVE_COMMAND "${CMAKE_C_FLAGS_${upper}}")
    list(FILTER options INCLUDE REGEX "${level}")
    list(JOIN options "" own)
    string(APPEND levels "$<$<CONFIG:${config}>:${own}>")
  endforeach()
  # A source's options may not read its target's, so they read a copy, made when all are known.
  cmake_language(EVAL CODE
    "cmake_language(DEFER DIRECTORY [[${CMAKE_SOURCE_DIR}]] CALL _axisfold_note_options ${target})")
  set(noted "$<TARGET_GENEX_EVAL:${target},$<TARGET_PROPERTY:${target},AXISFOLD_OPTIONS>>")
  string(APPEND levels "$<JOIN:$<FILTER:${noted},INCLUDE,${level}>,>")
  set(${result} "$<BOOL:$<FILTER:${levels},INCLUDE,O[1-3sxz]?$>>" PARENT_SCOPE)
endfunction()

function(axisfold_add_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "METAL;CUDA;NO_POOL;SINGLE_FILE" "NAME;BANNER"
                        "SOURCE;OPS;DTYPES;TARGETS;ENTRIES;INSIDE")
  if(NOT arg_SOURCE OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: axisfold_add_library(<target> SOURCE <file.py>... "
                        "[NAME <prefix>] [OPS <op>...] [DTYPES <dtype>...] [METAL] [CUDA] [NO_POOL] "
                        "[TARGETS <target>...] [ENTRIES <entry>...] [INSIDE <size>...] "
                        "[SINGLE_FILE] [BANNER <file>])")
  endif()
  string(MAKE_C_IDENTIFIER "${target}" name)
  if(arg_NAME)
    set(name "${arg_NAME}")
  endif()
  set(out "${CMAKE_CURRENT_BINARY_DIR}/${target}_generated")
  set(base "${out}/${name}")

  set(sources .c _pool.c)
  set(headers .h _kernels.inc)
  set(options "")
  if(arg_SINGLE_FILE)
    set(sources .c)
    set(headers .h)
    list(APPEND options --single-file)
  endif()
  if(arg_BANNER)
    list(APPEND options --banner "${arg_BANNER}")
  endif()
  list(TRANSFORM sources PREPEND "${out}/c/${name}")
  list(TRANSFORM headers PREPEND "${out}/c/${name}")
  set(folders "${out}/c")
  set(languages c)
  if(arg_METAL)
    foreach(file _metal.c _metal_planner.c _metal_source.c)
      list(APPEND sources "${out}/metal/${name}${file}")
    endforeach()
    list(APPEND headers "${out}/metal/${name}_metal.h")
    list(APPEND folders "${out}/metal")
    set(languages c,metal)
  endif()
  set(c_sources ${sources})
  if(arg_CUDA)
    if(NOT CMAKE_CUDA_COMPILER_LOADED)
      message(FATAL_ERROR "axisfold_add_library(${target} CUDA) needs enable_language(CUDA) before it")
    endif()
    foreach(file _cuda.cu _cuda_planner.cu)
      list(APPEND sources "${out}/cuda/${name}${file}")
      set_source_files_properties("${out}/cuda/${name}${file}" PROPERTIES COMPILE_OPTIONS --ftz=false)
    endforeach()
    list(APPEND headers "${out}/cuda/${name}_cuda.h")
    list(APPEND folders "${out}/cuda")
    string(APPEND languages ,cuda)
  endif()
  list(TRANSFORM arg_OPS PREPEND --ops=)
  list(TRANSFORM arg_DTYPES PREPEND --dtypes=)
  list(TRANSFORM arg_TARGETS PREPEND --targets=)
  list(TRANSFORM arg_ENTRIES PREPEND --entries=)
  list(TRANSFORM arg_INSIDE PREPEND --inside=)
  list(APPEND options ${arg_TARGETS} ${arg_ENTRIES} ${arg_INSIDE})

  set(command "${AXISFOLD_EXECUTABLE}" generate ${arg_SOURCE} ${arg_OPS} ${arg_DTYPES} ${options}
              --out "${out}" --name "${name}" --languages ${languages}
              --depfile "${base}.d" --depfile-target "${base}.stamp"
              --no-empty-rules) # CMake before 3.23 garbles those for Ninja

  add_library(${target} STATIC ${sources})
  # Unchanged files keep their dates, so a stamp records that the generator has run.
  if(CMAKE_GENERATOR MATCHES "Ninja")
    add_custom_command(
      OUTPUT "${base}.stamp"
      BYPRODUCTS ${sources} ${headers}
      COMMAND ${command}
      COMMAND "${CMAKE_COMMAND}" -E touch "${base}.stamp"
      DEPFILE "${base}.d"
      WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
      COMMENT "Generating the kernels of ${target}"
      VERBATIM)
    set_source_files_properties(${sources} PROPERTIES OBJECT_DEPENDS "${base}.stamp")
  else()
    # Under Make, DEPFILE breaks in a subdirectory with a space, and never forgets a deleted file.
    file(CONFIGURE OUTPUT "${out}.command" CONTENT "@command@" @ONLY)
    file(CONFIGURE OUTPUT "${out}.outputs" CONTENT "@sources@;@headers@" @ONLY)
    add_custom_target(${target}_sources
      BYPRODUCTS ${sources} ${headers} "${base}.stamp"
      COMMAND "${CMAKE_COMMAND}" "-DTARGET=${target}" "-DBASE=${base}"
              "-DCOMMAND_FILE=${out}.command" "-DOUTPUTS_FILE=${out}.outputs"
              -P "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/generate_if_stale.cmake"
      WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
      VERBATIM)
    add_dependencies(${target} ${target}_sources)
  endif()

  # A source file's options come last, after any -ffast-math or -Ofast of the parent project.
  _axisfold_is_optimised(${target} optimised)
  if(MSVC) # clang-cl too. Debug builds have /RTC1, which Microsoft's compiler refuses beside /O2.
    set(allowed "$<OR:$<C_COMPILER_ID:Clang>,$<NOT:$<CONFIG:Debug>>>")
    set(flags /fp:precise "$<$<AND:${allowed},$<NOT:${optimised}>>:/O2>")
  elseif(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang|IntelLLVM")
    set(flags "$<$<NOT:${optimised}>:-O2>" -fno-fast-math -ffp-contract=off)
  else()
    set(flags "")
  endif()
  set_source_files_properties(${c_sources} PROPERTIES COMPILE_OPTIONS "${flags}")
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF)
  target_compile_features(${target} PRIVATE c_std_11)
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${folders}>")
  if(arg_NO_POOL)
    target_compile_definitions(${target} PRIVATE AF_NO_POOL)
  elseif(NOT WIN32 AND TARGET Threads::Threads)
    target_link_libraries(${target} PRIVATE Threads::Threads)
  endif()
  if(NOT WIN32)
    target_link_libraries(${target} PRIVATE m)
  endif()
endfunction()
