#include "tests/support/sandbox.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>

#include "absl/strings/str_cat.h"

namespace nccl_gate::test {

std::string SourcePath(std::string_view relative) { return absl::StrCat(SOURCE_DIR "/", relative); }

std::string BuildPath(std::string_view relative) { return absl::StrCat(BUILD_DIR "/", relative); }

Sandbox::Sandbox() : root_(std::filesystem::temp_directory_path() / "gate-test-XXXXXX") {
  if (mkdtemp(root_.data()) == nullptr) throw std::runtime_error("cannot create " + root_);
}

Sandbox::~Sandbox() {
  std::error_code ignored;
  std::filesystem::remove_all(root_, ignored);
}

std::string Sandbox::Path(std::string_view relative) const {
  return absl::StrCat(root_, "/", relative);
}

std::string Sandbox::Write(std::string_view relative, std::string_view contents) const {
  const std::filesystem::path path = Path(relative);
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << contents;
  return path;
}

}  // namespace nccl_gate::test
