#pragma once

#include <functional>
#include <string>

#include "core/elf/module.h"
#include "core/job/attendance.h"
#include "core/probe/shared_facts.h"
#include "core/report/report.h"
#include "core/runtime/entry.h"
#include "core/runtime/profiles.h"
#include "core/settings/user_settings.h"

namespace nccl_gate {

// The gate's dealings with one loaded NCCL. Not thread-safe.
class Session {
 public:
  using Prober = std::function<const SharedFacts&(const ProbeScope&)>;

  // Plans for a first communicator of these ranks, and changes nothing.
  Session(Module nccl, Ranks ranks, const Prober& probe);

  const Module& nccl() const { return nccl_; }
  const Report& report() const { return report_; }
  const UserSettings& user() const { return user_; }
  // The one that NCCL_GATE_PROFILE names.
  const SharedProfile& profile() const { return profile_; }
  const Profiles& profiles() const { return profiles_; }
  Profiles& profiles() { return profiles_; }
  TunerView tuner_view() const;
  // The same, with the profile of the communicator that is being made.
  TunerView ViewForNewTuner();

  // Says what the plan is and carries it out, as far as the mode allows. Cheap after the first
  // time.
  void Enter(Mode mode, WayIn way);
  // Whether strict mode has a reason to fail the init.
  bool HasObjection(Ranks ranks) const;
  // Call it when NCCL has had the occasion to read its settings.
  void NoteSettingsThatCameTooLate();

  void BeginInit();
  // Turns off what the job's ranks have agreed to do without.
  void Adopt(const job::Decision& decision);
  // NCCL is about to read its settings, and keeps them for the life of the process.
  void Freeze() { is_frozen_ = true; }
  bool is_frozen() const { return is_frozen_; }
  // For the report alone: it concerns one init, so strict mode does not hold it against the next.
  void NoteJobFinding(const PlannedFinding& finding);
  void NoteInit(InitState state);

 private:
  void JudgeProfilesInView(const std::vector<SharedProfile>& files);
  void Apply(WayIn way, const Plan& plan);
  void NoteFailure(std::string_view what, const absl::Status& error);
  void NoteTooLate(const std::string& name);

  Module nccl_;
  Report report_;
  SharedProfile profile_;
  UserSettings user_;
  ProfileProof proof_ = ProfileProof::kNone;
  bool is_frozen_ = false;
  bool is_supported_ = true;
  bool announced_ = false;
  bool arrived_late_ = false;
  bool has_seen_init_ = false;
  tuner::Fingerprint fingerprint_;
  std::string ties_;
  Profiles profiles_;
};

}  // namespace nccl_gate
