# Tests are long and run briefly, so they build faster without optimisation.
quick_build = ['optimization=0']

test_main_lib = static_library(
  'test_main',
  'support/main.cpp',
  dependencies: [wire_dep, catch2_dep],
  override_options: quick_build + ['debug=false', 'b_sanitize=none'],
  build_by_default: false,
)
test_main_dep = declare_dependency(link_with: test_main_lib, dependencies: [wire_dep, catch2_dep])

subdir('capture')
subdir('client/ucma')
subdir('core')

core_deps = [rdmacm_core_dep, fabric_dep, netdev_dep, replay_dep]
test_host_lib = static_library(
  'test_host',
  ['support/host.cpp', 'support/recording.cpp'],
  dependencies: core_deps,
  build_by_default: false,
)
test_host_dep = declare_dependency(link_with: test_host_lib, dependencies: core_deps)

subdir('conformance')

core_test = executable(
  'core_test',
  [
    analysis_tests,
    core_tests,
    'daemon/wire_port_test.cpp',
    'fabric/rules_test.cpp',
    'fabric/switch_test.cpp',
    'sdp/pair_test.cpp',
    'sdp/stream_test.cpp',
    'wire/captures_test.cpp',
    'wire/crc32_test.cpp',
    'wire/mad_test.cpp',
    'wire/message_rules_test.cpp',
    'wire/offloads_test.cpp',
    'wire/packet_test.cpp',
  ],
  cpp_args: '-DROCEMU_TEST_CAPTURES="@0@"'.format(meson.current_source_dir() / 'captures'),
  dependencies: [test_main_dep, test_host_dep, pcap_dep, sdp_dep, zlib_dep],
  override_options: quick_build,
  build_by_default: false,
)
test('wire and packet scripts', core_test, suite: 'core', timeout: 300)
test('default limits', core_test, args: '[default-limits]', suite: 'large', timeout: 300)
test('extra captures', core_test, args: '[extra-captures]', suite: 'core')

simulator = executable(
  'simulator',
  [
    'simulator/capture_point.cpp',
    'simulator/cm_attempt.cpp',
    'simulator/cm_simulation.cpp',
    'simulator/connection.cpp',
    'simulator/flow.cpp',
    'simulator/link.cpp',
    'simulator/load_simulation.cpp',
    'simulator/main.cpp',
    'simulator/reliable_flow.cpp',
    'simulator/reliable_plan.cpp',
    'simulator/simulation.cpp',
    'simulator/unreliable_flow.cpp',
  ],
  dependencies: test_host_dep,
  build_by_default: false,
)
test('simulator', simulator, args: '500', suite: 'core', timeout: 300)
test('two connections with nearly the same PSNs', simulator, args: ['1', '5926'], suite: 'core')
test('a read whose MTU the capture hides', simulator, args: ['1', '6663'], suite: 'core')
test('a retry after a late duplicate is not a new connection', simulator, args: ['1', '2756'], suite: 'core')
test('a capture that begins inside a resumed read', simulator, args: ['1', '5830', 'adaptive'], suite: 'core')
test('an ACK counts an atomic that the capture misses', simulator, args: ['1', '20369', 'classic'], suite: 'core')
test('a capture that begins with the ACK of a duplicate', simulator, args: ['1', '47855', 'classic'], suite: 'core')
test('a timeout that waits for the queue of another port', simulator, args: ['1', '6283'], suite: 'core')

incast = executable('incast', 'simulator/incast.cpp', dependencies: test_host_dep, build_by_default: false)
test('eight senders into one port', incast, suite: 'large', timeout: 300)

verbs_test = executable(
  'verbs_test',
  [
    'client/verbs/control_test.cpp',
    'client/verbs/data_test.cpp',
    'client/verbs/descriptors_test.cpp',
    'client/verbs/events_test.cpp',
    'client/verbs/extensions_test.cpp',
    'client/verbs/fixture.cpp',
    'client/verbs/isolation_test.cpp',
    'client/verbs/lifetime_test.cpp',
    'client/verbs/limits_test.cpp',
    'client/verbs/log_test.cpp',
    'client/verbs/memory_test.cpp',
    'client/verbs/missteps_test.cpp',
    'client/verbs/mrs_test.cpp',
    'client/verbs/mws_test.cpp',
    'client/verbs/objects_test.cpp',
    'client/verbs/pages_test.cpp',
    'client/verbs/paging_test.cpp',
    'client/verbs/paths_test.cpp',
    'client/verbs/polling_test.cpp',
    'client/verbs/queues_test.cpp',
    'client/verbs/raw_fixture.cpp',
    'client/verbs/raw_packet_test.cpp',
    'client/verbs/shared_word_test.cpp',
    'client/verbs/small_messages_test.cpp',
    'client/verbs/states_test.cpp',
    'client/verbs/steering_test.cpp',
    'client/verbs/xrc_test.cpp',
  ],
  dependencies: [test_main_dep, clients_dep, dv_dep, os_dep, threads_dep],
  link_args: ['-Wl,--export-dynamic-symbol=sched_yield', '-Wl,--export-dynamic-symbol=syscall'],
  override_options: quick_build,
  build_by_default: false,
)

rdmacm_test = executable(
  'rdmacm_test',
  rdmacm_tests,
  dependencies: [test_main_dep, clients_dep, rdmacm_dep, os_dep, threads_dep],
  override_options: quick_build,
  build_by_default: false,
)

small_adapter = []
foreach limit : [
  'qp=5', 'cq=6', 'srq=2', 'pd=3', 'mr=7', 'mw=1', 'ah=4', 'dm_size=4096', 'qp_wr=100', 'srq_wr=10', 'cqe=5000', 'sge=3',
  'srq_sge=2', 'qp_rd_atom=2', 'qp_init_rd_atom=3', 'mr_size=100000', 'events=10',
]
  small_adapter += ['--limit', 'max_' + limit]
endforeach

# Name, then the daemon's options, then the program and which of its tests.
verbs_runs = [
  ['verbs', [], [verbs_test]],
  ['verbs on moved pages', ['--map-private'], [verbs_test, '~[.],[map-private]']],
  ['two ports', ['--ports', '2', '--pkey', '0x8001'], [verbs_test, '[two-ports]']],
  ['small adapter', small_adapter, [verbs_test, '[small],[sizes]']],
  ['largest message', [], [verbs_test, '[largest]']],
  ['daemon dies while polled', [], [verbs_test, '[death-polling]']],
  ['daemon dies while awaited', [], [verbs_test, '[death-waiting]']],
  ['verbs explain mistakes', [], ['env', 'ROCEMU_LOG=info', verbs_test, '[log]']],
  ['rdma_cm', [], [rdmacm_test]],
  ['rdma_cm explains mistakes', [], ['env', 'ROCEMU_LOG=info', rdmacm_test, '[log]']],
  ['device is removed under rdma_cm', [], [rdmacm_test, '[removal]']],
  ['daemon dies under rdma_cm', [], [rdmacm_test, '[death]']],
]
foreach mtu : ['256', '512', '1024', '2048']
  verbs_runs += [['datagrams at MTU ' + mtu, ['--mtu', mtu], [verbs_test, '[port-mtu]']]]
endforeach

# For tests/end_to_end, which pytest runs.
end_to_end_helpers = [
  shared_library('test_plugin', 'end_to_end/plugin.cpp', build_by_default: false),
  shared_module('keep_cm_channel', 'support/keep_cm_channel.cpp', build_by_default: false),
  import('fs').copyfile('support/rping'),
  executable(
    'dlopen_user',
    'end_to_end/dlopen_user.cpp',
    build_rpath: '$ORIGIN/plugins',
    build_by_default: false,
  ),
  executable(
    'idle_qp',
    'end_to_end/idle_qp.cpp',
    dependencies: [clients_dep, fmt_dep],
    override_options: quick_build,
    build_by_default: false,
  ),
  executable(
    'raw_sdp_peer',
    'end_to_end/raw_sdp_peer.cpp',
    dependencies: client_program_dep,
    override_options: quick_build,
    build_by_default: false,
  ),
  executable(
    'failing_calls',
    'end_to_end/failing_calls.cpp',
    dependencies: [clients_dep, rdmacm_dep],
    override_options: quick_build,
    build_by_default: false,
  ),
]
# ASan finds a freed block through its own allocator, so it is enough to link with it.
verbs_bugs_lib = static_library(
  'verbs_bugs',
  'end_to_end/verbs_bugs.cpp',
  dependencies: clients_dep,
  override_options: quick_build,
  build_by_default: false,
)
foreach name, link_args : {'verbs_bugs': [], 'verbs_bugs_with_asan': ['-fsanitize=address']}
  end_to_end_helpers += executable(
    name,
    link_whole: verbs_bugs_lib,
    link_args: link_args,
    dependencies: [clients_dep, rdmacm_dep, threads_dep],
    build_by_default: false,
  )
endforeach

# The tests compile these as a user would. The targets show them to the linter.
foreach name : ['awkward_caller', 'list_interfaces', 'own_xrc_files', 'saboteur']
  shared_module(name, 'end_to_end' / name + '.cpp', build_by_default: false)
endforeach
executable('mpi_check', 'end_to_end/mpi_check.cpp', dependencies: mpi_dep, build_by_default: false)

foreach run : verbs_runs
  test(
    run[0],
    rocemu,
    # Some tests misuse memory on purpose, which a sanitized library would report.
    args: ['run', '--suppress=freed-memory,mr-overrun', run[1], '--', files('support/with-library'), run[2]],
    depends: [verbs_lib, end_to_end_helpers],
    suite: 'verbs',
    # It takes longest, so it starts first.
    priority: run[0] == 'largest message' ? 1 : 0,
    timeout: 300,
  )
endforeach

subdir('interop')
subdir('fuzz')
