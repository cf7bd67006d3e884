live_lib = static_library('live', ['live_sender.cpp', 'tap_client.cpp'], dependencies: [report_dep, os_dep])
live_dep = declare_dependency(link_with: live_lib, dependencies: [report_dep, os_dep])
