# The programs of the archive: the usual objects, linked so that they need nothing of the system's but glibc.
# The linker takes each symbol from the first file that has it, and drops the shared libraries that this leaves unused.

# Linked in, DPDK loads no plugins, so it cannot meet those of another DPDK on the machine.
dpdk_parts = [
  'bus_pci', 'bus_vdev', 'cryptodev', 'dmadev', 'eal', 'ethdev', 'gso', 'hash', 'kvargs', 'mbuf', 'mempool',
  'mempool_ring', 'meter', 'net', 'net_af_packet', 'net_memif', 'net_ring', 'net_tap', 'net_vhost', 'pci', 'rcu', 'ring',
  'telemetry', 'vhost',
]
static_dpdk = ['-Wl,--whole-archive']
foreach part : dpdk_parts
  static_dpdk += '-l:librte_@0@.a'.format(part)
endforeach
static_dpdk += ['-Wl,--no-whole-archive', '-lnuma', '-lfdt', '-lbsd']
# Debian's libstdc++.so needs glibc 2.36, and so do unused parts of its libstdc++.a.
static_cpp = ['-static-libstdc++', '-Wl,--gc-sections,--strip-debug', '-l:libboost_program_options.a']
fmt_library = static_library('fmt_library', 'fmt_library.cpp', dependencies: fmt_dep, build_by_default: false)

# An RPATH also serves the bundled libraries' own needs, and the user's LD_LIBRARY_PATH cannot override it.
archive_programs = [
  executable(
    'rocemu',
    no_xdp_source,
    objects: rocemu.extract_all_objects(recursive: false),
    link_whole: fmt_library,
    link_args: [static_cpp, static_dpdk, '-Wl,--disable-new-dtags,-rpath,$ORIGIN/../lib/rocemu'],
    dependencies: [rocemu_deps, dpdk_dep],
    build_by_default: false,
  ),
]

# A real device needs the system's own libibverbs, so the bundled one comes last. A RUNPATH serves only the program's
# own needs, which is why it names libnl too.
multiarch_folder = '/usr' / get_option('libdir')
foreach name, parts : {
  'rocemu-agent': [rocemu_agent, '..', client_program_dep],
  'rocemu-demo': [rocemu_demo, '../..', [clients_dep, os_dep]],
  'rocemu-rds': [rocemu_rds, '..', client_program_dep],
  'rocemu-sdp': [rocemu_sdp, '..', [client_program_dep, sdp_dep]],
  'rocemu-traffic': [rocemu_traffic, '..', client_program_dep],
}
  archive_programs += executable(
    name,
    objects: parts[0].extract_all_objects(recursive: false),
    link_whole: fmt_library,
    link_args: [
      static_cpp,
      '-Wl,--push-state,--no-as-needed,-lnl-3,-lnl-route-3,--pop-state',
      '-Wl,--enable-new-dtags,-rpath,@0@:/usr/lib64:$ORIGIN/@1@/lib/rocemu'.format(multiarch_folder, parts[1]),
    ],
    dependencies: parts[2],
    build_by_default: false,
  )
endforeach
alias_target('archive-programs', archive_programs)
