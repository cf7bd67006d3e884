subdir('common')
subdir('pages')
subdir('check')
subdir('ucma')
subdir('verbs')
subdir('interpose')

verbs_headers_deps = [
  dv_dep,
  ibverbs_dep.partial_dependency(compile_args: true, includes: true),
  rdmacm_dep.partial_dependency(compile_args: true, includes: true),
]

valgrind_headers_dep = libraries['valgrind'].partial_dependency(compile_args: true)
# The library has symbols and versions in top-level assembly, which link-time optimisation does not see.
keeps_assembly = '-fno-lto'
# Their declarations would clash with those of the other sources.
compiled_apart = static_library(
  'compiled_apart',
  [
    'ucma/fallible_calls.cpp',
    'ucma/misuse_hooks.cpp',
    'verbs/abi_matches_verbs.cpp',
    'verbs/first_abi.cpp',
    'verbs/unsupported.cpp',
  ],
  dependencies: [root_dep, boost_headers_dep, verbs_headers_deps],
  cpp_args: keeps_assembly,
  override_options: ['unity=off'],
)

# Programs in C may put any int into an enum, and the verbs refuse those that they do not know. And UBSan's check of
# dynamic types needs a pipe, so it reports a false error in a process that is out of descriptors.
unsuitable_checks = '-fno-sanitize=enum,vptr'

verbs_lib = shared_library(
  'rocemu-verbs',
  [common_sources, pages_sources, check_sources, ucma_sources, verbs_sources, interpose_sources],
  cpp_args: [keeps_assembly, get_option('b_sanitize') == 'none' ? [] : unsuitable_checks],
  objects: compiled_apart.extract_all_objects(recursive: false),
  dependencies: [os_dep, boost_headers_dep, threads_dep, valgrind_headers_dep, verbs_headers_deps],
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
