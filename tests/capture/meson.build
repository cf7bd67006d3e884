analysis_tests = files(
  'faults_test.cpp',
  'legal_traffic_test.cpp',
  'many_connections_test.cpp',
  'merged_test.cpp',
  'pairing_test.cpp',
  'poor_captures_test.cpp',
  'soft_roce_test.cpp',
)
