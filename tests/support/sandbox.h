#pragma once

#include <string>
#include <string_view>

namespace nccl_gate::test {

std::string SourcePath(std::string_view relative);
std::string BuildPath(std::string_view relative);

// A fresh directory, removed with its contents at the end of the scope.
class Sandbox {
 public:
  Sandbox();
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;
  ~Sandbox();

  const std::string& root() const { return root_; }
  std::string Path(std::string_view relative) const;
  // Creates the file, and its directories, and returns its path.
  std::string Write(std::string_view relative, std::string_view contents) const;

 private:
  std::string root_;
};

}  // namespace nccl_gate::test
