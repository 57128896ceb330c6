cmake_minimum_required(VERSION 3.18...3.30)

string(CONCAT NO_COMPILER
  "obbtool needs a C++17 compiler: install g++ (Debian, Ubuntu), gcc-c++ (Fedora), the Xcode "
  "Command Line Tools (macOS) or Visual Studio's C++ Build Tools (Windows).")
string(CONCAT NO_HEADERS
  "obbtool needs Python's headers: install python3-dev (Debian, Ubuntu), python3-devel (Fedora) "
  "or Python from python.org (macOS, Windows).")

# Without Visual Studio, CMake falls back to NMake. If that is missing too, project() would fail
# with an unclear message.
if(CMAKE_GENERATOR STREQUAL "NMake Makefiles")
  find_program(CMAKE_MAKE_PROGRAM nmake)
  if(NOT CMAKE_MAKE_PROGRAM)
    message(FATAL_ERROR "${NO_COMPILER}")
  endif()
endif()

project(obbtool LANGUAGES NONE)

# CI installs the package several times from the same source, and compiles it only once.
set(OBBTOOL_COMPILED_CORE "" CACHE FILEPATH "Install this compiled module instead of compiling")
if(OBBTOOL_COMPILED_CORE)
  install(PROGRAMS "${OBBTOOL_COMPILED_CORE}" DESTINATION obbtool/backends/cpu)
  return()
endif()

if(NOT CMAKE_CXX_COMPILER)
  include(CheckLanguage)
  check_language(CXX)
  set(found_compiler "${CMAKE_CXX_COMPILER}")
  # check_language keeps only the first word of CXX="ccache g++", so enable_language looks again.
  unset(CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)
  if(NOT found_compiler)
    message(FATAL_ERROR "${NO_COMPILER}")
  endif()
endif()
enable_language(CXX)

option(OBBTOOL_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Check for the headers first: without them, FindPython prints its own errors even when QUIET.
if(Python_INCLUDE_DIR AND NOT EXISTS "${Python_INCLUDE_DIR}/Python.h")
  message(FATAL_ERROR "${NO_HEADERS}")
endif()
find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "${NO_HEADERS}")
endif()
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

# Fused multiply-adds are turned off, so that every instruction set gives bit-identical results
# and double-double arithmetic keeps its error terms.
add_library(options INTERFACE)
if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
  target_compile_options(options INTERFACE /W3 /fp:precise $<$<BOOL:${OBBTOOL_WERROR}>:/WX>)
elseif(MSVC) # clang-cl
  target_compile_options(options INTERFACE
    /W4 /clang:-ffp-contract=off $<$<BOOL:${OBBTOOL_WERROR}>:/WX>)
else()
  target_compile_options(options INTERFACE
    -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -ffp-contract=off
    $<$<BOOL:${OBBTOOL_WERROR}>:-Werror>)
endif()

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS
  src/bind_engine.cpp src/bind_geometry.cpp src/bind_loops.cpp src/bind_text.cpp
  src/high_precision.cpp src/dense.cpp src/dispatch.cpp src/module.cpp src/records.cpp src/scan.cpp
  src/shapes.cpp src/gradients.cpp src/sparse.cpp src/spatial_order.cpp)
target_link_libraries(_core PRIVATE options Threads::Threads)

# The kernels are compiled once for each instruction set; dispatch.cpp chooses at run time.
function(add_kernels name)
  add_library(kernels_${name} OBJECT src/kernels.cpp src/loss_kernels.cpp)
  target_compile_definitions(kernels_${name} PRIVATE OBB_INSTRUCTION_SET=${name})
  target_compile_options(kernels_${name} PRIVATE ${ARGN})
  target_link_libraries(kernels_${name} PRIVATE options)
  target_link_libraries(_core PRIVATE kernels_${name})
endfunction()

add_kernels(baseline)

# Check the compiler's target and not this machine's processor, because macOS can cross-compile.
include(CheckCXXSourceCompiles)
check_cxx_source_compiles("
  #if !defined(__x86_64__) || !(defined(__GNUC__) || defined(__clang__))
  #error
  #endif
  int main() {}" OBB_X86_VECTORS)
if(OBB_X86_VECTORS)
  add_kernels(avx2 -mavx2)
  add_kernels(avx512 -mavx512f -mavx512dq)
  target_compile_definitions(_core PRIVATE OBB_X86_VECTORS)
endif()

install(TARGETS _core LIBRARY DESTINATION obbtool/backends/cpu)
