# The program finds its other files relative to itself, so an installation can be moved.
bindir_to_prefix = []
foreach part : get_option('bindir').split('/')
  bindir_to_prefix += '..'
endforeach
bindir_to_prefix = '/'.join(bindir_to_prefix)
demo_dir = get_option('libexecdir') / 'rocemu'

subdir('options')
subdir('common')

rocemu_deps = [
  conformance_live_dep,
  daemon_dep,
  dpdk_port_dep,
  json_dep,
  live_dep,
  options_dep,
  report_dep,
  sysfs_dep,
  libraries['boost'],
  libraries['libdw'],
]
rocemu = executable(
  'rocemu',
  [
    'rocemu/admin_options.cpp',
    'rocemu/capture_options.cpp',
    'rocemu/check_options.cpp',
    'rocemu/command_line.cpp',
    'rocemu/config_file.cpp',
    'rocemu/conform.cpp',
    'rocemu/conform_options.cpp',
    'rocemu/conform_report.cpp',
    'rocemu/daemon.cpp',
    'rocemu/device_options.cpp',
    'rocemu/device_specs.cpp',
    'rocemu/fault.cpp',
    'rocemu/host_entry.cpp',
    'rocemu/host_options.cpp',
    'rocemu/inspect.cpp',
    'rocemu/installation.cpp',
    'rocemu/junit.cpp',
    'rocemu/main.cpp',
    'rocemu/on.cpp',
    'rocemu/private_daemon.cpp',
    'rocemu/processes.cpp',
    'rocemu/remote_daemon.cpp',
    'rocemu/run.cpp',
    'rocemu/run_trace.cpp',
    'rocemu/run_verdict.cpp',
    'rocemu/show.cpp',
    'rocemu/show_counters.cpp',
    'rocemu/show_qps.cpp',
    'rocemu/supervisor.cpp',
    'rocemu/sweep.cpp',
    'rocemu/sweep_job.cpp',
    'rocemu/sweep_options.cpp',
    'rocemu/sweep_report.cpp',
    'rocemu/symbols.cpp',
    'rocemu/top.cpp',
    'rocemu/trace.cpp',
    'rocemu/tuning_options.cpp',
    'rocemu/why.cpp',
  ],
  cpp_args: [
    '-DROCEMU_LIBDIR_FROM_BINDIR="@0@"'.format(bindir_to_prefix / get_option('libdir')),
    '-DROCEMU_LIBEXECDIR_FROM_BINDIR="@0@"'.format(bindir_to_prefix / demo_dir),
  ],
  dependencies: rocemu_deps,
  install: true,
)

rocemu_ssh = import('fs').copyfile('rocemu/rocemu-ssh', install: true, install_dir: get_option('bindir'))

rocemu_traffic = executable(
  'rocemu-traffic',
  [
    'traffic/client.cpp',
    'traffic/data_qp.cpp',
    'traffic/main.cpp',
    'traffic/requester.cpp',
    'traffic/responder.cpp',
    'traffic/server.cpp',
    'traffic/session.cpp',
    'traffic/workload.cpp',
  ],
  dependencies: client_program_dep,
  install: true,
)

rocemu_rds = executable(
  'rocemu-rds',
  ['rds/datagram_stream.cpp', 'rds/connection.cpp', 'rds/main.cpp', 'rds/node.cpp', 'rds/sequencer.cpp', 'rds/wire_format.cpp'],
  dependencies: client_program_dep,
  install: true,
)

# The protocol has no I/O, so the tests and the fuzzer drive it too.
sdp_dep = declare_dependency(
  link_with: static_library(
    'sdp',
    ['sdp/credits.cpp', 'sdp/greeting.cpp', 'sdp/receive_buffers.cpp', 'sdp/sink.cpp', 'sdp/source.cpp', 'sdp/stream.cpp'],
    dependencies: wire_dep,
  ),
  dependencies: wire_dep,
)

rocemu_sdp = executable(
  'rocemu-sdp',
  ['sdp/endpoint.cpp', 'sdp/handshake.cpp', 'sdp/main.cpp', 'sdp/relay.cpp', 'sdp/standard_streams.cpp', 'sdp/stop_signals.cpp'],
  dependencies: [client_program_dep, sdp_dep],
  install: true,
)

rocemu_agent = executable(
  'rocemu-agent',
  ['agent/cm_side.cpp', 'agent/device.cpp', 'agent/main.cpp', 'agent/requests.cpp', 'agent/workspace.cpp'],
  dependencies: [client_program_dep, json_dep],
  override_options: ['optimization=0'],
  install: true,
)

rocemu_demo = executable(
  'rocemu-demo',
  ['demo/main.cpp', 'demo/test_case.cpp'],
  dependencies: [clients_dep, os_dep, fmt_dep, json_dep],
  install: true,
  install_dir: demo_dir,
)

executable('probe', 'bench/probe.cpp', dependencies: [clients_dep, isal_dep, threads_dep], build_by_default: false)
mpi_dep = dependency('ompi-c', include_type: 'system', required: false, disabler: true)
executable('all-reduce', 'bench/all_reduce.cpp', dependencies: mpi_dep, cpp_args: '-DOMPI_SKIP_MPICXX', build_by_default: false)

install_data('cosim/rocemu_sim.py', install_dir: get_option('datadir') / 'rocemu')
