subdir('cm')
subdir('surroundings')

verbs_lib = shared_library(
  'rocemu-verbs',
  [
    'abi_matches_verbs.cpp',
    'address_handle.cpp',
    'buffers.cpp',
    'completion_queue.cpp',
    'context.cpp',
    'convert.cpp',
    'device_list.cpp',
    'dlopen.cpp',
    'events.cpp',
    'helpers.cpp',
    'memory.cpp',
    'multicast.cpp',
    'open_device.cpp',
    'operations.cpp',
    'page_check.cpp',
    'post.cpp',
    'process.cpp',
    'query.cpp',
    'queue_pair.cpp',
    'refuse.cpp',
    'signal_proof_mutex.cpp',
    'unsupported.cpp',
    cm_file_sources,
    surroundings_sources,
  ],
  cpp_args: '-fno-semantic-interposition',
  dependencies: [
    os_dep,
    threads_dep,
    ibverbs_dep.partial_dependency(compile_args: true, includes: true),
    rdmacm_dep.partial_dependency(compile_args: true, includes: true),
  ],
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / 'symbols.map',
    # The library is preloaded into programs of any age, so it must not choose their C++ runtime for them.
    '-static-libstdc++',
    '-Wl,--exclude-libs,ALL',
    '-Wl,--gc-sections',
    # Its fork handlers and devices outlive a dlclose().
    '-Wl,-z,nodelete',
  ],
  link_depends: 'symbols.map',
  soversion: 0,
  install: true,
)
