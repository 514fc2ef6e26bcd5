cmake_minimum_required(VERSION 3.20)
project(ggml_example C)

find_package(axisfold 0.1 REQUIRED)
axisfold_add_library(kernels SOURCE kernels.py SINGLE_FILE NO_POOL)

find_path(GGML_HEADERS ggml-cpu.h REQUIRED)
find_library(GGML_BASE ggml-base REQUIRED)
find_library(GGML_CPU ggml-cpu REQUIRED)

add_executable(main main.c)
target_include_directories(main SYSTEM PRIVATE "${GGML_HEADERS}")
target_link_libraries(main PRIVATE kernels "${GGML_CPU}" "${GGML_BASE}" m)
