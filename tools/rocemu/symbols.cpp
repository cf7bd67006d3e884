#include "tools/rocemu/symbols.hpp"

#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fmt/format.h>

#include <boost/algorithm/string/erase.hpp>
#include <boost/core/demangle.hpp>
#include <filesystem>
#include <sstream>
#include <utility>
#include <vector>

namespace rocemu::command {
namespace {

struct SourceLine {
  const char* file = nullptr;
  int number = 0;
};

std::string readable(const char* mangled) {
  return boost::erase_all_copy(boost::core::demangle(mangled), "(anonymous namespace)::");
}

Json frame_at(const std::string& path, std::uint64_t address, const char* function, SourceLine line) {
  const bool is_mangled = function != nullptr && std::string_view{function}.starts_with("_Z");
  return {{"function", function == nullptr ? Json{} : Json(is_mangled ? readable(function) : function)},
          {"file", line.file != nullptr ? Json(line.file) : Json{}},
          {"line", line.file != nullptr ? Json(line.number) : Json{}},
          {"module", path},
          {"offset", address}};
}

SourceLine line_at(Dwfl_Module* module, Dwarf_Addr address) {
  SourceLine line;
  line.file =
      dwfl_lineinfo(dwfl_module_getsrc(module, address), nullptr, &line.number, nullptr, nullptr, nullptr);
  return line;
}

/// Where the function that an inlined one has become part of calls it.
SourceLine call_of(Dwarf_Die& inlined, Dwarf_Die& unit) {
  Dwarf_Attribute attribute{};
  Dwarf_Word file = 0;
  Dwarf_Word line = 0;
  Dwarf_Files* files = nullptr;
  if (dwarf_formudata(dwarf_attr(&inlined, DW_AT_call_file, &attribute), &file) != 0 ||
      dwarf_formudata(dwarf_attr(&inlined, DW_AT_call_line, &attribute), &line) != 0 ||
      dwarf_getsrcfiles(&unit, &files, nullptr) != 0)
    return {};
  return {dwarf_filesrc(files, file, nullptr, nullptr), static_cast<int>(line)};
}

/// The scopes that hold an address as the code was compiled, from the innermost.
std::vector<Dwarf_Die> scopes_at(Dwarf_Die& unit, Dwarf_Addr address) {
  const auto take = [](Dwarf_Die* scopes, int count) {
    const std::unique_ptr<Dwarf_Die, void (*)(void*)> owned{scopes, std::free};
    return count > 0 ? std::vector(scopes, scopes + count) : std::vector<Dwarf_Die>{};
  };
  Dwarf_Die* found = nullptr;
  int count = dwarf_getscopes(&unit, address, &found);
  // Beyond an inlined function this lists the scopes of its source, and not those of its caller.
  std::vector<Dwarf_Die> in_source = take(std::exchange(found, nullptr), count);
  if (in_source.empty()) return {};
  count = dwarf_getscopes_die(in_source.data(), &found);
  return take(found, count);
}

}  // namespace

Json Symbols::resolve(std::string_view frames) {
  Json resolved = Json::array();
  std::istringstream lines{std::string{frames}};
  std::uint64_t address = 0;
  for (std::string path; std::getline((lines >> std::hex >> address).ignore(), path);) {
    add_frames(path, address, resolved);
    if (resolved.back().at("function") == "main") break;
  }
  return resolved;
}

void Symbols::add_frames(const std::string& path, std::uint64_t address, Json& frames) {
  static constexpr Dwfl_Callbacks kCallbacks{.find_debuginfo = dwfl_standard_find_debuginfo};
  const auto [entry, is_new] = files_.try_emplace(path, dwfl_begin(&kCallbacks), dwfl_end);
  Dwfl* const session = entry->second.get();
  if (std::error_code ignored; is_new && std::filesystem::is_regular_file(path, ignored)) {
    dwfl_report_elf(session, path.c_str(), path.c_str(), -1, 0, /*add_p_vaddr=*/true);
    dwfl_report_end(session, nullptr, nullptr);
  }

  // A return address may already belong to the next line, or to the next function.
  const Dwarf_Addr call = address - 1;
  Dwfl_Module* const module = dwfl_addrmodule(session, call);
  if (module == nullptr) return frames.push_back(frame_at(path, address, nullptr, {}));
  SourceLine line = line_at(module, call);
  Dwarf_Addr bias = 0;
  if (Dwarf_Die* unit = dwfl_module_addrdie(module, call, &bias)) {
    for (Dwarf_Die& scope : scopes_at(*unit, call - bias)) {
      if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine) continue;
      frames.push_back(frame_at(path, address, dwarf_diename(&scope), line));
      line = call_of(scope, *unit);
    }
  }
  // In a stripped file libdw offers the nearest symbol before the address, however far away that ends.
  GElf_Off offset = 0;
  GElf_Sym symbol{};
  const char* function = dwfl_module_addrinfo(module, call, &offset, &symbol, nullptr, nullptr, nullptr);
  frames.push_back(frame_at(path, address, offset < symbol.st_size ? function : nullptr, line));
}

std::string describe_frame(const Json& frame) {
  const auto last_part = [&](const char* field) {
    return std::filesystem::path{frame.at(field).get<std::string>()}.filename().string();
  };
  const std::string place =
      frame.at("file").is_null()
          ? fmt::format("{}+{:#x}", last_part("module"), frame.at("offset").get<std::uint64_t>())
          : fmt::format("{}:{}", last_part("file"), frame.at("line").get<int>());
  return frame.at("function").is_null()
             ? place
             : fmt::format("{} at {}", frame.at("function").get<std::string>(), place);
}

std::string describe_caller(const Json& frames) {
  for (const Json& frame : frames) {
    const std::string function = frame.at("function").is_null() ? "" : frame.at("function");
    const std::string_view name =
        std::string_view{function}.substr(std::min(function.find_first_not_of('_'), function.size()));
    // A smart pointer's frames do not say whose object it is.
    if (!name.starts_with("ibv_") && !name.starts_with("rdma_") && !name.starts_with("operator()") &&
        !name.starts_with("~unique_ptr") && !name.starts_with("std::"))
      return describe_frame(frame);
  }
  return frames.empty() ? "unknown" : describe_frame(frames.front());
}

}  // namespace rocemu::command
