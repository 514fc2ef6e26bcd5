# The self-test, built by whichever compiler CMake finds.
cmake_minimum_required(VERSION 3.20)
project(self_test C)
enable_testing()

find_package(axisfold 0.1 REQUIRED)
set(ops softmax layer_norm cumsum top_k)
axisfold_add_library(af SOURCE axisfold.ops OPS ${ops} DTYPES f32 SINGLE_FILE)

list(JOIN ops , listed)
execute_process(
  COMMAND "${AXISFOLD_EXECUTABLE}" generate axisfold.ops --ops ${listed} --dtypes f32 --languages c
          --single-file --self-test --out "${CMAKE_BINARY_DIR}/written"
  COMMAND_ERROR_IS_FATAL ANY)
add_executable(self_test "${CMAKE_BINARY_DIR}/written/test/af_self_test.c")
target_compile_features(self_test PRIVATE c_std_11)
target_link_libraries(self_test PRIVATE af)
add_test(NAME self_test COMMAND self_test)
