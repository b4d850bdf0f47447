#pragma once

#include "cli/doctor/command.h"
#include "cli/job/coordinator.h"
#include "core/policy/peer_info.h"

namespace nccl_gate::cli {

// What `doctor --job` has found.
class JobReport {
 public:
  // Judges what the processes say of themselves.
  JobReport(Introductions introductions, int job_size);

  const std::vector<JobHost>& hosts() const { return hosts_; }
  const Plan& plan() const { return plan_; }
  // Empty if the all-reduce is worth running.
  const std::string& skipped() const { return skipped_; }

  void Add(FaultSearch search);
  void CheckMinimums(const DoctorOptions& options);
  void Add(Handling handling, Finding finding, const HostGroup& at_fault = {});
  void Skip(const std::string& reason);

  std::string HostTable(bool colour) const;
  std::string Results(bool colour) const;
  std::string ToJson() const;

 private:
  void AddOwnFindings();
  void AddDifferences(Peers peers);
  std::vector<std::string> Names(const HostGroup& group) const;
  // Every value that the host's processes have for it.
  std::string ValueOn(const JobHost& host, const std::string& name) const;

  Introductions introductions_;
  std::vector<JobHost> hosts_;
  std::vector<std::string> differing_;  // The settings that differ between hosts.
  Plan plan_;
  std::vector<std::pair<Finding, HostGroup>> culprits_;
  std::string skipped_;
  FaultSearch search_;
};

}  // namespace nccl_gate::cli
