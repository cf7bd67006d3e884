#include "emulator/client/interpose/deep_binding.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace rocemu::client::interpose {
namespace {

/// The relocations that put a symbol's address into a word.
#ifdef __x86_64__
constexpr std::array<std::uint64_t, 3> kImportTypes{R_X86_64_JUMP_SLOT, R_X86_64_GLOB_DAT, R_X86_64_64};
#else
constexpr std::array<std::uint64_t, 3> kImportTypes{R_AARCH64_JUMP_SLOT, R_AARCH64_GLOB_DAT, R_AARCH64_ABS64};
#endif

/// Null for an address in no object. In glibc, the result also serves as the object's handle.
link_map* object_with(const void* address) {
  Dl_info unused{};
  void* object = nullptr;
  return dladdr1(address, &unused, &object, RTLD_DL_LINKMAP) != 0 ? static_cast<link_map*>(object) : nullptr;
}

// The real dlopen() will take this library for its caller. So the search that depends on the caller, through
// its RPATH, RUNPATH and $ORIGIN, is made here.
std::string locate_for(link_map* caller, const std::string& name) {
  if (caller == nullptr) return name;
  for (const std::string origin : {"$ORIGIN/", "${ORIGIN}/"}) {
    if (!name.starts_with(origin)) continue;
    std::error_code error;
    const std::filesystem::path own =
        *caller->l_name != '\0' ? caller->l_name : std::filesystem::read_symlink("/proc/self/exe", error);
    return own.parent_path() / name.substr(origin.size());
  }
  Dl_serinfo sizes{};
  if (name.find('/') != std::string::npos || dlinfo(caller, RTLD_DI_SERINFOSIZE, &sizes) != 0) return name;
  std::vector<Dl_serinfo> room((sizes.dls_size / sizeof sizes) + 1, sizes);
  if (dlinfo(caller, RTLD_DI_SERINFO, room.data()) != 0) return name;
  for (const Dl_serpath& folder : std::span{&room.front().dls_serpath[0], sizes.dls_cnt}) {
    if (std::string path = folder.dls_name + ('/' + name); access(path.c_str(), R_OK) == 0) return path;
  }
  return name;
}

std::vector<dl_phdr_info> loaded_objects() {
  std::vector<dl_phdr_info> objects;
  const auto add = [](dl_phdr_info* object, std::size_t /*size*/, void* list) {
    static_cast<std::vector<dl_phdr_info>*>(list)->push_back(*object);
    return 0;
  };
  dl_iterate_phdr(add, &objects);
  return objects;
}

class LoadedObject {
 public:
  explicit LoadedObject(const dl_phdr_info& info)
      : base_{info.dlpi_addr}, segments_{info.dlpi_phdr, info.dlpi_phnum} {}

  void rebind_to(link_map* library) const {
    const auto* symbols = table<ElfW(Sym)>(DT_SYMTAB);
    const auto* names = table<char>(DT_STRTAB);
    for (const auto& [start, size] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, std::pair{DT_RELA, DT_RELASZ}}) {
      for (const ElfW(Rela) & relocation :
           std::span{table<ElfW(Rela)>(start), value_of(size) / sizeof(ElfW(Rela))}) {
        const ElfW(Sym)& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
        const bool is_import = std::ranges::count(kImportTypes, ELF64_R_TYPE(relocation.r_info)) != 0 &&
                               symbol.st_shndx == SHN_UNDEF && relocation.r_addend == 0;
        void* const ours = is_import ? dlsym(library, names + symbol.st_name) : nullptr;
        if (ours != nullptr && object_with(ours) == library) store(base_ + relocation.r_offset, ours);
      }
    }
  }

 private:
  const ElfW(Phdr) * find_segment(ElfW(Word) type) const {
    const auto found = std::ranges::find(segments_, type, &ElfW(Phdr)::p_type);
    return found != segments_.end() ? &*found : nullptr;
  }

  std::uintptr_t value_of(ElfW(Sxword) tag) const {
    const ElfW(Phdr)* dynamic = find_segment(PT_DYNAMIC);
    if (dynamic == nullptr) return 0;
    const auto* entry = std::bit_cast<const ElfW(Dyn)*>(base_ + dynamic->p_vaddr);
    while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
  }

  // The loader adds the base to these addresses, unless the dynamic section is read-only.
  template <typename Entry>
  const Entry* table(ElfW(Sxword) tag) const {
    const std::uintptr_t address = value_of(tag);
    return std::bit_cast<const Entry*>(address < base_ ? base_ + address : address);
  }

  // The loader has protected the whole pages of the RELRO segment.
  void store(std::uintptr_t address, void* value) const {
    const auto page_size = static_cast<std::uintptr_t>(getpagesize());
    const auto page_of = [&](std::uintptr_t inside) { return inside & ~(page_size - 1); };
    const ElfW(Phdr)* relro = find_segment(PT_GNU_RELRO);
    const bool is_protected = relro != nullptr && address >= page_of(base_ + relro->p_vaddr) &&
                              address < page_of(base_ + relro->p_vaddr + relro->p_memsz);
    void* const page = std::bit_cast<void*>(page_of(address));
    if (is_protected && mprotect(page, page_size, PROT_READ | PROT_WRITE) != 0) return;
    *std::bit_cast<void**>(address) = value;
    if (is_protected) mprotect(page, page_size, PROT_READ);
  }

  std::uintptr_t base_;
  std::span<const ElfW(Phdr)> segments_;
};

}  // namespace

void* open_and_rebind(Dlopen real_dlopen, const char* path, int flags, const void* caller) {
  if (void* loaded = real_dlopen(path, flags | RTLD_NOLOAD)) return loaded;
  const std::vector<dl_phdr_info> before = loaded_objects();
  void* const opened = real_dlopen(locate_for(object_with(caller), path).c_str(), flags);
  if (opened == nullptr) return nullptr;

  // dlsym() needs a handle that dlopen() has prepared.
  link_map* const self = object_with(&kImportTypes);
  real_dlopen(self->l_name, RTLD_LAZY | RTLD_NOLOAD);
  for (const dl_phdr_info& object : loaded_objects()) {
    if (std::ranges::count(before, object.dlpi_phdr, &dl_phdr_info::dlpi_phdr) != 0) continue;
    // Another thread may have loaded this one, and the handle keeps it from unloading it meanwhile.
    if (void* held = real_dlopen(object.dlpi_name, RTLD_LAZY | RTLD_NOLOAD)) {
      LoadedObject{object}.rebind_to(self);
      dlclose(held);
    }
  }
  dlerror();  // The program would take a symbol that we lack for an error of its own.
  return opened;
}

}  // namespace rocemu::client::interpose
