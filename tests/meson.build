# Tests are long and run briefly, so they build faster without optimisation.
quick_build = ['optimization=0']

test_main_lib = static_library(
  'test_main',
  'support/main.cpp',
  dependencies: [wire_dep, dependency('catch2', include_type: 'system')],
  override_options: quick_build + ['debug=false', 'b_sanitize=none'],
  build_by_default: false,
)
test_main_dep = declare_dependency(link_with: test_main_lib, dependencies: wire_dep)

test_host_lib = static_library('test_host', 'support/host.cpp', dependencies: [device_dep, net_dep], build_by_default: false)
test_host_dep = declare_dependency(link_with: test_host_lib, dependencies: [device_dep, net_dep])

core_test = executable(
  'core_test',
  [
    'core/device_test.cpp',
    'core/rc_requester_errors_test.cpp',
    'core/rc_requester_test.cpp',
    'core/rc_responder_errors_test.cpp',
    'core/rc_responder_test.cpp',
    'core/script.cpp',
    'core/unreliable_test.cpp',
    'wire/captures_test.cpp',
    'wire/packet_test.cpp',
  ],
  cpp_args: '-DROCEMU_TEST_CAPTURES="@0@"'.format(meson.current_source_dir() / 'captures'),
  dependencies: [test_main_dep, test_host_dep, pcap_dep],
  override_options: quick_build,
  build_by_default: false,
)
test('wire and packet scripts', core_test, suite: 'core', timeout: 300)
test('extra captures', core_test, args: '[extra-captures]', suite: 'core')

simulator = executable(
  'simulator',
  [
    'simulator/connection.cpp',
    'simulator/flow.cpp',
    'simulator/link.cpp',
    'simulator/main.cpp',
    'simulator/reliable_flow.cpp',
    'simulator/simulation.cpp',
    'simulator/unreliable_flow.cpp',
  ],
  dependencies: test_host_dep,
  build_by_default: false,
)
test('simulator', simulator, args: '500', suite: 'core', timeout: 300)
