// Catch2, taught to print the project's types and to skip.
#pragma once

#include <catch2/catch.hpp>
#include <string>

#include "emulator/abi/names.hpp"
#include "wire/format.hpp"

namespace rocemu::test {

/// Says why the running test cannot run here. The test should return after this.
void skip(const std::string& reason);

}  // namespace rocemu::test

template <rocemu::Describable T>
struct Catch::StringMaker<T> {
  static std::string convert(const T& value) { return std::string{describe(value)}; }
};
