#include "core/probe/private_files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>

#include "absl/strings/str_cat.h"
#include "core/base/file.h"
#include "core/base/log.h"
#include "core/base/text.h"

namespace nccl_gate {

bool PrepareDirectory(const std::string& path) {
  for (size_t slash = 0; slash != std::string::npos;) {
    slash = path.find('/', slash + 1);
    mkdir(path.substr(0, slash).c_str(), 0700);
  }
  struct stat status {};
  // Volumes in a pod belong to root.
  return stat(path.c_str(), &status) == 0 && (status.st_uid == geteuid() || status.st_uid == 0);
}

UniqueFd OpenPrivate(const std::string& path, int flags) {
  // O_NONBLOCK: it might be a FIFO.
  UniqueFd fd(open(path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600));
  struct stat status {};
  if (fstat(fd.get(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  const absl::Status owner = CheckOnlyOwnerWrites(fd.get(), path);
  if (owner.ok()) return fd;
  static std::atomic_flag said;
  if (!said.test_and_set()) Log(absl::StrCat("ignoring the cache file ", owner.message()));
  return {};
}

std::string Seal(const std::string& key, const std::vector<std::string>& fields) {
  const std::string line = JoinFields(fields);
  return Digest(key + line) + " " + line;
}

std::vector<std::string> Unseal(const std::string& key, std::string_view sealed) {
  const size_t space = sealed.find(' ');
  const std::string line(sealed.substr(space + 1));
  if (sealed.substr(0, space) != Digest(key + line)) return {};
  return SplitFields(line);
}

}  // namespace nccl_gate
