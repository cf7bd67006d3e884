project(
  'rocemu',
  'cpp',
  version: '0.2.0',
  meson_version: '>=1.0',
  default_options: [
    'cpp_std=c++20',
    'optimization=2',
    'debug=false',
    'warning_level=2',
    # Most of a file's time goes into the library headers, so a target's sources are compiled as one.
    'unity=on',
    'unity_size=100',
  ],
)

cxx = meson.get_compiler('cpp')
add_project_arguments(
  cxx.get_supported_arguments(
    '-Wconversion',
    '-Wshadow',
    '-Wnon-virtual-dtor',
    '-Wimplicit-fallthrough',
    # Designated initialisers name only the fields that matter.
    '-Wno-missing-field-initializers',
    # Position-independent code could otherwise inline no function that another file can see.
    '-fno-semantic-interposition',
    # GCC would clear each packet's headers with `rep stos`, which takes longer to start than they take to parse.
    '-mmemset-strategy=vector_loop:512:noalign,libcall:-1:noalign',
  ),
  # Enough for a backtrace. All of it makes the build half as long again.
  get_option('debug') ? [] : '-g1',
  '-DROCEMU_VERSION="@0@"'.format(meson.project_version()),
  language: 'cpp',
)

if get_option('fuzzers')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'cpp')
endif

# A packet passes through many small functions, and at the usual limits calling them is a fifth of its cost.
per_packet_args = []
if get_option('optimization') == '2'
  per_packet_args = cxx.get_supported_arguments(
    '--param=max-inline-insns-auto=120',
    '--param=max-inline-insns-single=400',
    '--param=inline-unit-growth=150',
    '--param=early-inlining-insns=30',
    # Packing two fields into one vector costs more than it saves, and stalls on those that were just stored.
    '-fno-tree-slp-vectorize',
  )
endif

# Every include is spelled from the top of the tree, so that each shows the layer it comes from.
root_dep = declare_dependency(include_directories: '.')
dv_dep = declare_dependency(include_directories: 'include')
install_headers('include/rocemu/dv.h', subdir: 'rocemu')

# All that is missing is named at once: what meson calls it, and its package in Debian or Ubuntu, and in Fedora.
requirements = [
  ['boost', 'libboost-program-options-dev', 'boost-devel'],
  ['fmt', 'libfmt-dev', 'fmt-devel'],
  ['libdpdk', 'libdpdk-dev', 'dpdk-devel'],
  ['libdw', 'libdw-dev', 'elfutils-devel'],
  ['libibverbs', 'libibverbs-dev', 'rdma-core-devel'],
  ['libisal', 'libisal-dev', 'isa-l-devel'],
  ['libnl-route-3.0', 'libnl-route-3-dev', 'libnl3-devel'],
  ['libpcap', 'libpcap-dev', 'libpcap-devel'],
  ['librdmacm', 'librdmacm-dev', 'rdma-core-devel'],
  ['nlohmann_json', 'nlohmann-json3-dev', 'json-devel'],
  ['valgrind', 'valgrind', 'valgrind-devel'],
  ['zlib', 'zlib1g-dev', 'zlib-devel'],
]
libraries = {}
missing = []
foreach requirement : requirements
  name = requirement[0]
  if name == 'boost'
    libraries += {name: dependency(name, modules: ['program_options'], include_type: 'system', required: false)}
  else
    libraries += {name: dependency(name, include_type: 'system', required: false)}
  endif
  missing += libraries[name].found() ? [] : [requirement]
endforeach
if not cxx.links('#include <string>\nint main() { return std::stoi("0"); }', args: '-static-libstdc++', name: 'static libstdc++')
  missing += [['libstdc++.a', 'g++', 'libstdc++-static']]
endif
if missing.length() > 0
  names = []
  apt_packages = []
  dnf_packages = []
  foreach requirement : missing
    names += requirement[0]
    apt_packages += requirement[1]
    dnf_packages += dnf_packages.contains(requirement[2]) ? [] : requirement[2]
  endforeach
  error('\n'.join([
    'These libraries are missing: ' + ', '.join(names),
    '  Debian or Ubuntu: apt-get install ' + ' '.join(apt_packages),
    '  Fedora: dnf install ' + ' '.join(dnf_packages),
  ]))
endif

fmt_dep = libraries['fmt']
isal_dep = libraries['libisal']
boost_headers_dep = libraries['boost'].partial_dependency(compile_args: true, includes: true)
pcap_dep = libraries['libpcap']
zlib_dep = libraries['zlib']
json_dep = libraries['nlohmann_json']
ibverbs_dep = libraries['libibverbs']
rdmacm_dep = libraries['librdmacm']
threads_dep = dependency('threads')

# The core: no I/O and no clock.
subdir('wire')
subdir('emulator/core/memory')
subdir('emulator/core/transport')
subdir('emulator/core/cm')
subdir('emulator/core/steering')
subdir('emulator/core/device')
subdir('emulator/core/rdmacm')
subdir('emulator/core/diagnosis')
subdir('emulator/fabric')
subdir('emulator/conformance')

subdir('emulator/os')
subdir('emulator/capture/pcap')
subdir('emulator/capture/analysis')
subdir('emulator/capture/replay')
subdir('emulator/capture/report')
subdir('emulator/capture/live')
subdir('emulator/daemon/netdev')
subdir('emulator/daemon')
subdir('emulator/daemon/sysfs')
subdir('emulator/conformance/live')
subdir('emulator/client')
subdir('dpdk_port')
subdir('tools')
subdir('examples')
subdir('packaging')
# The product builds without it.
catch2_dep = dependency('catch2', include_type: 'system', required: false)
if catch2_dep.found()
  subdir('tests')
endif

# Before version 1.7, meson's `all` builds the tests too.
alias_target(
  'product',
  rocemu, rocemu_ssh, rocemu_traffic, rocemu_rds, rocemu_sdp, rocemu_agent, rocemu_demo, verbs_lib, manual,
)
