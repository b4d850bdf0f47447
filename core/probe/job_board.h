// The agreement among the ranks of one job on one host.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/base/unique_fd.h"

namespace nccl_gate {

// A file on which the first rank of each job posts what all its ranks are to go by, unknowns and
// timeouts included. A post counts while a process that has taken it lives. It binds the poster's
// process group, and processes that had started by then or soon after, as a launcher's ranks have.
class JobBoard {
 public:
  // Nothing if the directory is unusable or full.
  static std::optional<JobBoard> InDirectory(const std::string& directory, const std::string& key);
  // In the memory of the first process that asks, for hosts with nowhere to write.
  static std::optional<JobBoard> InMemory(const std::string& key);

  // Finds out what to post, and calls its argument often to show that it is at work.
  using Work = std::function<std::vector<std::string>(const std::function<void()>& show_progress)>;

  // The post of this process's job. If there is none, one rank runs `work` while the others wait.
  // Nothing if the board fails. A launcher does not bind its group, which may run many jobs.
  std::optional<std::vector<std::string>> Agree(const Work& work, bool is_launcher);

  // Leaves the descriptors open across an exec, so that the post lives on with the program.
  void KeepAcrossExec();

 private:
  JobBoard(UniqueFd file, UniqueFd name, std::string key)
      : file_(std::move(file)), name_(std::move(name)), key_(std::move(key)) {}

  static std::optional<JobBoard> Open(UniqueFd file, UniqueFd name, const std::string& key);
  struct Post;
  std::vector<Post> LivePosts() const;
  std::optional<std::vector<std::string>> TakePost() const;
  bool AddPost(const std::vector<std::string>& fields, bool is_launcher) const;

  UniqueFd file_;
  UniqueFd name_;  // The socket by which others find a board in memory.
  std::string key_;
};

// Milliseconds since the boot.
int64_t BootTime();

// Whether this process is young enough for facts taken at that time to be of its own job.
bool StartedBy(int64_t time);

}  // namespace nccl_gate
