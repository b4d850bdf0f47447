#pragma once

#include <sys/types.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace nccl_gate {

// "WHAT: strerror(errno)". ENOENT is NotFound.
absl::Status ErrnoError(std::string_view what);

// Both refuse more than `limit` bytes.
absl::StatusOr<std::string> ReadAll(int fd, std::string_view name, size_t limit);
absl::StatusOr<std::string> ReadFile(const std::string& path, size_t limit);

// A /proc or /sys file without surrounding white space; empty when unreadable.
std::string ReadSystemFile(const std::string& path);

// Sorted names, without "." and ".."; empty when unreadable.
std::vector<std::string> ListDirectory(const std::string& path);

// PermissionDenied if a user other than this one and root could have written the open file.
absl::Status CheckOnlyOwnerWrites(int fd, std::string_view name);

bool WriteAll(int fd, std::string_view data);

// Readers see the old contents or the new, never a part.
absl::Status WriteFileAtomically(const std::string& path, std::string_view contents, mode_t mode);

// A pipe, a device or one of this process's descriptors, which takes one document and no update.
bool IsStream(const std::string& path);

// For a path that a user gave. A plain file is replaced atomically, and a link or a stream is
// written to. Without `may_block`, a pipe that nobody reads is an error.
absl::Status WriteOutputFile(const std::string& path, std::string_view contents,
                             bool may_block = true);

}  // namespace nccl_gate
