# The program finds its other files relative to itself, so an installation can be moved.
bindir_to_prefix = []
foreach part : get_option('bindir').split('/')
  bindir_to_prefix += '..'
endforeach
bindir_to_prefix = '/'.join(bindir_to_prefix)
demo_dir = get_option('libexecdir') / 'rocemu'

subdir('clients')
subdir('report')
subdir('sysfs')

rocemu = executable(
  'rocemu',
  [
    'command/capture_options.cpp',
    'command/command_line.cpp',
    'command/config_file.cpp',
    'command/daemon.cpp',
    'command/device_options.cpp',
    'command/fault.cpp',
    'command/inspect.cpp',
    'command/installation.cpp',
    'command/keeper.cpp',
    'command/live_sender.cpp',
    'command/main.cpp',
    'command/network.cpp',
    'command/private_daemon.cpp',
    'command/processes.cpp',
    'command/remote_daemon.cpp',
    'command/run.cpp',
    'command/settings.cpp',
    'command/shortages.cpp',
    'command/show.cpp',
    'command/show_counters.cpp',
    'command/show_qps.cpp',
    'command/steering_options.cpp',
    'command/tap_client.cpp',
    'command/top.cpp',
    'command/trace.cpp',
    'command/tuning_options.cpp',
    'command/why.cpp',
  ],
  cpp_args: [
    '-DROCEMU_LIBDIR_FROM_BINDIR="@0@"'.format(bindir_to_prefix / get_option('libdir')),
    '-DROCEMU_LIBEXECDIR_FROM_BINDIR="@0@"'.format(bindir_to_prefix / demo_dir),
  ],
  dependencies: [
    host_dep,
    dpdk_port_dep,
    json_dep,
    kernel_dep,
    report_dep,
    sysfs_dep,
    dependency('boost', modules: ['program_options'], include_type: 'system'),
  ],
  install: true,
)

executable(
  'rocemu-demo',
  ['demo/main.cpp', 'demo/trial.cpp'],
  dependencies: [clients_dep, os_dep, fmt_dep, json_dep],
  install: true,
  install_dir: demo_dir,
)

executable('probe', 'bench/probe.cpp', dependencies: [clients_dep, isal_dep], build_by_default: false)
