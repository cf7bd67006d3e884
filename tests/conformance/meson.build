core_peer_dep = declare_dependency(
  link_with: static_library(
    'core_peer',
    'core_peer.cpp',
    dependencies: [test_host_dep, conformance_dep],
    override_options: quick_build,
    build_by_default: false,
  ),
  dependencies: [test_host_dep, conformance_dep],
)
conformance_test = executable(
  'conformance_test',
  ['cases_test.cpp', 'lawful_variants.cpp', 'planted_bugs.cpp'],
  dependencies: [test_main_dep, core_peer_dep],
  override_options: quick_build,
  build_by_default: false,
)
test('conformance cases', conformance_test, suite: 'core', timeout: 300)
