#include "jit/compilers/comgr.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "jit/compilers/comgr_api.hpp"
#include "jit/compilers/elf.hpp"

namespace oncejit::jit {
namespace {

constexpr std::string_view isa_prefix = "amdgcn-amd-amdhsa--";

void check_comgr(const ComgrApi& api, ComgrApi::Status status) {
  if (status == ComgrApi::Status::success) return;
  const char* name = "an unknown status";
  api.amd_comgr_status_string(status, &name);
  base::fail(Errc::unavailable, "comgr failed with {}; check the ROCm installation", name);
}

/// Owns the handle that `create` leaves in its last argument.
class ComgrObject {
 public:
  using Release = ComgrApi::Status (*)(ComgrApi::Handle);

  ComgrObject(const ComgrApi& api, Release release, auto create, auto... arguments) : release_(release) {
    check_comgr(api, create(arguments..., &handle_));
  }
  ~ComgrObject() { release_(handle_); }
  ComgrObject(const ComgrObject&) = delete;
  ComgrObject& operator=(const ComgrObject&) = delete;

  [[nodiscard]] ComgrApi::Handle handle() const { return handle_; }

 private:
  Release release_;
  ComgrApi::Handle handle_{};
};

struct CodeObject : ComgrObject {
  CodeObject(const ComgrApi& api, std::string_view code)
      : ComgrObject(api, api.amd_comgr_release_data, api.amd_comgr_create_data,
                    ComgrApi::DataKind::executable) {
    check_comgr(api, api.amd_comgr_set_data(handle(), code.size(), code.data()));
  }
};

struct MetadataNode : ComgrObject {
  MetadataNode(const ComgrApi& api, auto find, const ComgrObject& parent, auto... key)
      : ComgrObject(api, api.amd_comgr_destroy_metadata, find, parent.handle(), key...) {}
};

std::string metadata_text(const ComgrApi& api, const MetadataNode& map, const char* key) {
  const MetadataNode node(api, api.amd_comgr_metadata_lookup, map, key);
  std::size_t size = 0;
  check_comgr(api, api.amd_comgr_get_metadata_string(node.handle(), &size, nullptr));
  std::string text(size, '\0');
  check_comgr(api, api.amd_comgr_get_metadata_string(node.handle(), &size, text.data()));
  text.pop_back();  // the size counts a terminator
  return text;
}

/// What comgr's disassembler reads from and prints to.
struct Disassembly {
  std::string_view function;
  std::string listing;

  static std::uint64_t read(std::uint64_t from, char* to, std::uint64_t size, void* self) {
    const auto bytes = static_cast<Disassembly*>(self)->function;
    return bytes.copy(to, size, std::min<std::size_t>(from, bytes.size()));
  }
  static void print(const char* instruction, void* self) {
    static_cast<Disassembly*>(self)->listing += base::format("  {}\n", base::trim(instruction));
  }
  static void annotate(std::uint64_t /*address*/, void* /*self*/) {}
};

}  // namespace

Comgr::Comgr(const std::filesystem::path& file)
    : api_(std::make_unique<ComgrApi>(ComgrApi{base::Library(file)})) {}

Comgr::~Comgr() = default;

std::vector<std::string> Comgr::architectures() const {
  std::size_t count = 0;
  check_comgr(*api_, api_->amd_comgr_get_isa_count(&count));
  std::vector<std::string> names;
  for (std::size_t i = 0; i < count; ++i) {
    const char* isa = nullptr;
    check_comgr(*api_, api_->amd_comgr_get_isa_name(i, &isa));
    const auto name = std::string_view(isa).substr(isa_prefix.size());
    // No device reports a family, and the disassembler aborts on anything before gfx8.
    if (!name.ends_with("-generic") && !name.starts_with("gfx6") && !name.starts_with("gfx7"))
      names.emplace_back(name);
  }
  return names;
}

std::vector<EntryPoint> Comgr::kernels(std::string_view code) const {
  const ComgrApi& api = *api_;
  const CodeObject object(api, code);
  const MetadataNode root(api, api.amd_comgr_get_data_metadata, object);
  const MetadataNode list(api, api.amd_comgr_metadata_lookup, root, "amdhsa.kernels");
  std::size_t count = 0;
  check_comgr(api, api.amd_comgr_get_metadata_list_size(list.handle(), &count));

  std::vector<EntryPoint> found;
  for (std::size_t i = 0; i < count; ++i) {
    const MetadataNode kernel(api, api.amd_comgr_index_list_metadata, list, i);
    const auto number = [&](const char* key) { return std::stoull(metadata_text(api, kernel, key)); };
    // Registers and bytes are per thread. Scalar registers spill into vector ones, not into memory.
    found.push_back({.symbol = metadata_text(api, kernel, ".name"),
                     .resources = {{"registers", number(".vgpr_count")},
                                   {"scalar_registers", number(".sgpr_count")},
                                   {"spill_bytes", number(".vgpr_spill_count") * 4},
                                   {"stack_bytes", number(".private_segment_fixed_size")},
                                   {"shared_bytes", number(".group_segment_fixed_size")},
                                   {"warp_size", number(".wavefront_size")}}});
  }
  return found;
}

std::string Comgr::disassemble(std::string_view code, std::string_view architecture) const {
  const ComgrApi& api = *api_;
  const std::string isa = base::format("{}{}", isa_prefix, architecture);
  const ComgrObject disassembler(api, api.amd_comgr_destroy_disassembly_info,
                                 api.amd_comgr_create_disassembly_info, isa.c_str(), Disassembly::read,
                                 Disassembly::print, Disassembly::annotate);
  Disassembly state;
  for (const auto& [name, bytes] : functions_in(code)) {
    state.listing += base::format("{}:\n", name);
    state.function = bytes;
    for (std::uint64_t address = 0, size = 0; address < state.function.size(); address += size) {
      const auto status =
          api.amd_comgr_disassemble_instruction(disassembler.handle(), address, &state, &size);
      if (status != ComgrApi::Status::success) {  // inline assembly may hold any data
        Disassembly::print("<no instruction>", &state);
        size = 4;
      }
    }
  }
  return std::move(state.listing);
}

}  // namespace oncejit::jit
