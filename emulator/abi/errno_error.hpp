// The exception by which a verb or a control request fails.
#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>

namespace rocemu::abi {

/// The errno that the verb returns, and the reason in words.
class ErrnoError : public std::runtime_error {
 public:
  ErrnoError(int error, const std::string& reason) : std::runtime_error{reason}, error_{error} {}

  int error() const { return error_; }

 private:
  int error_;
};

}  // namespace rocemu::abi
