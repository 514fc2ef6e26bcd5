# axisfold_add_library(<target> SOURCE <file.py or module>...
#                      [NAME <prefix>] [OPS <op>...] [DTYPES <dtype>...] [METAL] [CUDA] [NO_POOL]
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

function(axisfold_add_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "METAL;CUDA;NO_POOL;SINGLE_FILE" "NAME;BANNER" "SOURCE;OPS;DTYPES")
  if(NOT arg_SOURCE OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: axisfold_add_library(<target> SOURCE <file.py>... "
                        "[NAME <prefix>] [OPS <op>...] [DTYPES <dtype>...] [METAL] [CUDA] [NO_POOL] "
                        "[SINGLE_FILE] [BANNER <file>])")
  endif()
  string(MAKE_C_IDENTIFIER "${target}" name)
  if(arg_NAME)
    set(name "${arg_NAME}")
  endif()
  set(out "${CMAKE_CURRENT_BINARY_DIR}/${target}_generated")
  set(base "${out}/${name}")

  set(sources .c _avx512.c _avx2.c _neon.c _vector128.c _scalar.c
              _shape.c _dispatch.c _plan.c _execute.c _copy.c _pool.c)
  set(options "")
  if(arg_SINGLE_FILE)
    set(sources .c)
    list(APPEND options --single-file)
  endif()
  if(arg_BANNER)
    list(APPEND options --banner "${arg_BANNER}")
  endif()
  list(TRANSFORM sources PREPEND "${out}/c/${name}")
  set(headers "${out}/c/${name}.h")
  set(folders "${out}/c")
  set(languages c)
  if(arg_METAL)
    foreach(file _metal.c _metal_shape.c _metal_planner.c _metal_source.c)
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
    foreach(file _cuda.cu _cuda_shape.cu _cuda_planner.cu)
      list(APPEND sources "${out}/cuda/${name}${file}")
      set_source_files_properties("${out}/cuda/${name}${file}" PROPERTIES COMPILE_OPTIONS --ftz=false)
    endforeach()
    list(APPEND headers "${out}/cuda/${name}_cuda.h")
    list(APPEND folders "${out}/cuda")
    string(APPEND languages ,cuda)
  endif()
  list(TRANSFORM arg_OPS PREPEND --ops=)
  list(TRANSFORM arg_DTYPES PREPEND --dtypes=)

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
  if(MSVC) # clang-cl too. Debug builds have /RTC1, which Microsoft's compiler refuses beside /O2.
    set(flags /fp:precise $<$<OR:$<C_COMPILER_ID:Clang>,$<NOT:$<CONFIG:Debug>>>:/O2>)
  elseif(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang|IntelLLVM")
    set(flags -O2 -fno-fast-math -ffp-contract=off)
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
