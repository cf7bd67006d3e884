// What the commands that look at a daemon show, as JSON. The field names are a public interface.
#pragma once

#include <list>
#include <string>

#include "emulator/host/connection.hpp"

namespace rocemu::host {

struct Inquiry {
  abi::Report request;
  /// Who asks. What belongs to other users is left out, unless this one is an operator.
  uid_t viewer = 0;
  const std::string& socket_path;
  const Services& services;
  const std::list<Connection>& connections;
  Time now{};
};

/// Throws a refusal.
std::string make_report(const Inquiry& inquiry);

}  // namespace rocemu::host
