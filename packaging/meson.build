import('pkgconfig').generate(
  name: 'rocemu',
  description: 'The verbs library and the extensions of rocemu, an RDMA network card in a process',
  libraries: ['-L${libdir}', '-lrocemu-verbs'],
  requires: 'libibverbs',
)

# The page is made of the program's own help.
emulator = meson.is_cross_build() ? find_program('qemu-' + host_machine.cpu_family(), native: true) : []
manual = custom_target(
  input: ['manual.py', 'rocemu.1.in'],
  output: 'rocemu.1',
  command: [find_program('python3', native: true), '@INPUT@', emulator, rocemu],
  capture: true,
  install: true,
  install_dir: get_option('mandir') / 'man1',
)

install_data(
  'completion.bash',
  rename: 'rocemu',
  install_dir: get_option('datadir') / 'bash-completion/completions',
)

# Not into the configuration folder, where installing again would overwrite the user's.
install_data('rocemu.conf', install_dir: get_option('datadir') / 'rocemu')
install_data('sysusers.conf', rename: 'rocemu.conf', install_dir: 'lib/sysusers.d')
configure_file(
  input: 'rocemu.service.in',
  output: 'rocemu.service',
  configuration: {
    'bindir': get_option('prefix') / get_option('bindir'),
    'sysconfdir': get_option('prefix') / get_option('sysconfdir'),
  },
  install_dir: 'lib/systemd/system',
)

subdir('archive')
