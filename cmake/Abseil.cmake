# Defines gate_abseil: abseil's strings, status and hash map, to be hidden inside the gate's libraries.

# An installed abseil serves only if it is static. Debian's is not.
if(NOT EXISTS "${NCCL_GATE_DEPS_DIR}/abseil")
  find_file(ABSEIL_CONFIG abslTargets.cmake PATH_SUFFIXES cmake/absl lib/cmake/absl lib64/cmake/absl
            "lib/${CMAKE_LIBRARY_ARCHITECTURE}/cmake/absl" PATHS ${CMAKE_PREFIX_PATH} /usr/local /usr)
  if(ABSEIL_CONFIG)
    file(STRINGS "${ABSEIL_CONFIG}" static_abseil REGEX "absl::strings STATIC")
  endif()
endif()
if(static_abseil)
  get_filename_component(abseil_package "${ABSEIL_CONFIG}" DIRECTORY)
  find_package(absl REQUIRED PATHS "${abseil_package}" NO_DEFAULT_PATH)
  add_library(gate_abseil INTERFACE)
  target_link_libraries(gate_abseil INTERFACE absl::cleanup absl::flat_hash_map absl::statusor
                        absl::str_format)
  return()
endif()

gate_fetch(abseil)
add_library(gate_abseil STATIC)
target_include_directories(gate_abseil SYSTEM PUBLIC "${NCCL_GATE_DEPS_DIR}/abseil")
target_compile_options(gate_abseil PRIVATE -w)
set_target_properties(gate_abseil PROPERTIES UNITY_BUILD_MODE GROUP)

# The files of a group are compiled as one. Those in different groups have names that collide.
function(gate_abseil_group group)
  list(TRANSFORM ARGN REPLACE ".+" "${NCCL_GATE_DEPS_DIR}/abseil/absl/\\0.cc")
  target_sources(gate_abseil PRIVATE ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES UNITY_GROUP ${group})
endfunction()

gate_abseil_group(strings
  base/internal/raw_logging base/internal/strerror base/internal/throw_delegate numeric/int128
  strings/ascii strings/charconv strings/escaping strings/match strings/numbers strings/str_cat
  strings/str_replace strings/str_split strings/internal/charconv_bigint
  strings/internal/escaping strings/internal/memutil
  strings/internal/utf8)
gate_abseil_group(format_and_status
  strings/internal/charconv_parse strings/internal/str_format/arg strings/internal/str_format/bind
  strings/internal/str_format/extension strings/internal/str_format/float_conversion
  strings/internal/str_format/output strings/internal/str_format/parser
  status/status status/status_payload_printer status/statusor)
gate_abseil_group(hash_map container/internal/raw_hash_set hash/internal/city hash/internal/hash
  hash/internal/low_level_hash)
# A status can carry a cord. The gate's never do, but the linker needs all of this.
gate_abseil_group(cord
  strings/cord strings/internal/cord_internal strings/internal/cord_rep_btree
  strings/internal/cord_rep_btree_navigator strings/internal/cord_rep_btree_reader
  strings/internal/cord_rep_consume strings/internal/cord_rep_crc strings/internal/cord_rep_ring
  strings/internal/cordz_functions strings/internal/cordz_handle strings/internal/cordz_info
  profiling/internal/exponential_biased time/internal/cctz/src/time_zone_posix)
gate_abseil_group(mutex
  base/internal/cycleclock base/internal/low_level_alloc base/internal/spinlock
  base/internal/spinlock_wait base/internal/sysinfo base/internal/thread_identity
  base/internal/unscaledcycleclock debugging/stacktrace debugging/symbolize
  debugging/internal/address_is_readable debugging/internal/demangle
  debugging/internal/elf_mem_image debugging/internal/vdso_support synchronization/mutex
  synchronization/internal/create_thread_identity synchronization/internal/graphcycles
  synchronization/internal/per_thread_sem synchronization/internal/waiter)
gate_abseil_group(time
  time/clock time/duration time/time time/internal/cctz/src/time_zone_fixed
  time/internal/cctz/src/time_zone_if time/internal/cctz/src/time_zone_impl
  time/internal/cctz/src/time_zone_info time/internal/cctz/src/time_zone_libc
  time/internal/cctz/src/time_zone_lookup
  time/internal/cctz/src/zone_info_source)
