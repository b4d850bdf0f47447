#include "core/base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/base/signal_shield.h"
#include "core/base/text.h"
#include "core/base/unique_fd.h"

namespace nccl_gate {

namespace {

// Many systems give each user a group of its own, and let that group write the user's files.
bool IsOwnersOwnGroup(const struct stat& file) {
  std::vector<char> buffer(32 * kKiB);
  const size_t half = buffer.size() / 2;
  passwd user{};
  passwd* has_user = nullptr;
  group members{};
  group* has_group = nullptr;
  getpwuid_r(file.st_uid, &user, buffer.data(), half, &has_user);
  getgrgid_r(file.st_gid, &members, buffer.data() + half, half, &has_group);
  return has_user != nullptr && has_group != nullptr && members.gr_mem[0] == nullptr &&
         std::strcmp(user.pw_name, members.gr_name) == 0;
}

}  // namespace

absl::Status CheckOnlyOwnerWrites(int fd, std::string_view name) {
  struct stat file {};
  if (fstat(fd, &file) != 0) return ErrnoError(name);
  if (file.st_uid != geteuid() && file.st_uid != 0) {
    return absl::PermissionDeniedError(absl::StrCat(name, ": it belongs to user ", file.st_uid,
                                                    "; make it this user's or root's with chown"));
  }
  // With an access control list, the group's bits stand for everybody on the list.
  const bool is_shared =
      (file.st_mode & S_IWOTH) != 0 ||
      ((file.st_mode & S_IWGRP) != 0 &&
       (!IsOwnersOwnGroup(file) || fgetxattr(fd, "system.posix_acl_access", nullptr, 0) > 0));
  if (!is_shared || S_ISCHR(file.st_mode)) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrCat(name, ": other users can write to it; protect it with chmod go-w"));
}

absl::Status ErrnoError(std::string_view what) {
  const int error = errno;
  char buffer[128];
  const std::string message = absl::StrCat(what, ": ", strerror_r(error, buffer, sizeof buffer));
  if (error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS) {
    return absl::ResourceExhaustedError(message);
  }
  return error == ENOENT ? absl::NotFoundError(message) : absl::UnavailableError(message);
}

absl::StatusOr<std::string> ReadAll(int fd, std::string_view name, size_t limit) {
  std::string contents;
  char buffer[8192];
  for (;;) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(fd, buffer, sizeof buffer));
    if (count < 0) return ErrnoError(name);
    if (count == 0) return contents;
    contents.append(buffer, count);
    if (contents.size() > limit) {
      return absl::OutOfRangeError(absl::StrCat(name, ": larger than ", FormatBytes(limit)));
    }
  }
}

absl::StatusOr<std::string> ReadFile(const std::string& path, size_t limit) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd) return ErrnoError(path);
  return ReadAll(fd.get(), path, limit);
}

std::string ReadSystemFile(const std::string& path) {
  return std::string(absl::StripAsciiWhitespace(ReadFile(path, kMiB).value_or("")));
}

std::vector<std::string> ListDirectory(const std::string& path) {
  std::vector<std::string> names;
  DIR* directory = opendir(path.c_str());
  if (directory == nullptr) return names;
  const absl::Cleanup close_directory = [&] { closedir(directory); };
  while (const dirent* entry = readdir(directory)) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  std::ranges::sort(names);
  return names;
}

bool WriteAll(int fd, std::string_view data) {
  const SignalShield shield(SIGXFSZ);
  while (!data.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(fd, data.data(), data.size()));
    if (count <= 0) return false;
    data.remove_prefix(count);
  }
  return true;
}

absl::Status WriteFileAtomically(const std::string& path, std::string_view contents, mode_t mode) {
  std::string temporary = path + ".XXXXXX";
  const UniqueFd fd(mkostemp(temporary.data(), O_CLOEXEC));
  if (!fd) return ErrnoError(path);
  if (fchmod(fd.get(), mode) == 0 && WriteAll(fd.get(), contents) &&
      rename(temporary.c_str(), path.c_str()) == 0) {
    return absl::OkStatus();
  }
  absl::Status error = ErrnoError(path);
  unlink(temporary.c_str());
  return error;
}

bool IsStream(const std::string& path) {
  struct stat status {};
  return path.starts_with("/dev/std") || path.starts_with("/dev/fd/") ||
         (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode));
}

absl::Status WriteOutputFile(const std::string& path, std::string_view contents, bool may_block) {
  struct stat status {};
  if (lstat(path.c_str(), &status) != 0 || (S_ISREG(status.st_mode) && status.st_nlink == 1))
    return WriteFileAtomically(path, contents, 0644);
  const SignalShield shield(SIGPIPE);
  // Behind /dev/stdout there may be a log that is worth keeping.
  const int flags = (IsStream(path) ? O_APPEND : O_TRUNC) | (may_block ? 0 : O_NONBLOCK);
  const UniqueFd fd(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0644));
  return fd && WriteAll(fd.get(), contents) ? absl::OkStatus() : ErrnoError(path);
}

}  // namespace nccl_gate
