#include "core/runtime/session.h"

#include "absl/strings/str_cat.h"
#include "core/base/install_tree.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/elf/library_file.h"
#include "core/nccl/releases.h"
#include "core/policy/policy.h"
#include "core/probe/host.h"
#include "core/probe/setup.h"
#include "core/profile/store.h"
#include "core/repair/apply.h"
#include "core/repair/driver_table.h"
#include "core/repair/settings.h"
#include "core/report/failure.h"
#include "core/report/report_file.h"
#include "core/runtime/gate.h"
#include "core/runtime/tuned_init.h"
#include "core/settings/nearest.h"
#include "core/settings/net_plugins.h"
#include "core/settings/settings_reader.h"

namespace nccl_gate {
namespace {

constexpr const char* kTunerSetting = "NCCL_TUNER_PLUGIN";

Library Examine(const Module& nccl) {
  Library library = ReadLibraryFile(nccl.path()).value_or(Library{.path = nccl.path()});
  // The file may have been replaced since it was loaded.
  const int version = VersionOf(nccl);
  if (version != 0 && version != library.version) return {.path = nccl.path(), .version = version};
  // In a program that links NCCL statically, the GPU code found may be the program's own.
  if (version == 0) return {.path = nccl.path(), .version = library.version};
  return library;
}

}  // namespace

Session::Session(Module nccl, Ranks ranks, const Prober& probe) : nccl_(std::move(nccl)) {
  const Library library = Examine(nccl_);
  const UserSettings& user = user_ = ReadUserSettings(library.version);
  ProbeScope scope = ScopeOfNccl(user, library.version, HasAmdCpu());
  scope.unused_gpus = ranks.unused_gpus;
  WidenForProfiles(ReadProfiles(), user, scope);
  const SharedFacts& shared = probe(scope);
  const Machine& machine = shared.machine;
  NameUnknownSkips(user);
  for (const std::string& line : MistypedVariables()) Log(line);
  report_.facts = {.machine = machine, .process = ReadProcessFacts(), .library = library};
  report_.facts.process.settings = AnonymousSettings(user);
  report_.facts.process.setup = ReadSetupFacts(user, report_.facts);
  report_.facts.process.holds_all_ranks = ranks.all_in_this_process;
  is_supported_ = library.version == 0 || library.version >= nccl::kOldestSupported;
  if (is_supported_) report_.plan = MakePlan(report_.facts, user);
  JudgeProfilesInView(shared.profiles);
}

void Session::JudgeProfilesInView(const std::vector<SharedProfile>& files) {
  // Looking for a vendor's net plugin takes time, which a job with no profile need not spend.
  const bool may_tune = !files.empty() || user_.Find("NCCL_GATE_PROFILE") != nullptr;
  fingerprint_ = FingerprintOf(report_.facts, user_, report_.plan,
                               may_tune ? net::DescribePlugins(user_) : "");
  ties_ = fingerprint_.host.value_or(tuner::HostFingerprint()).Encode();
  if (files.empty() || !is_supported_) return;
  std::vector<JudgedProfile> judged = JudgeProfiles(files, report_.facts, user_, fingerprint_);
  if (!tuner::NamedProfile().empty()) {
    profile_ = files.front();
    if (!judged.front().profile.TurnsAnythingOn()) return;
  }
  PlanForProfiles(judged, report_.facts, user_, report_.plan);
  profiles_ = Profiles(std::move(judged));
}

TunerView Session::tuner_view() const {
  const Machine& machine = report_.facts.machine;
  const bool cumem_broken =
      std::any_of(machine.gpus.begin(), machine.gpus.end(), [](const Gpu& gpu) {
        return gpu.features[kVmm].trial.broken() || gpu.features[kFdHandles].trial.broken();
      });
  return {.nccl_version = report_.facts.library.value_or(Library()).version,
          .may_act = true,
          .multicast_works = !cumem_broken && !machine.multicast.broken(),
          .lacks_multicast = std::ranges::none_of(machine.gpus, &Gpu::multicast_claimed),
          .gpus = fingerprint_.gpus.c_str(),
          .conditions = fingerprint_.plan.c_str(),
          .profile_path = profile_.path.c_str(),
          .profile_error = profile_.error.c_str(),
          .profile = profile_.contents.data(),
          .profile_size = profile_.contents.size(),
          .proof = proof_,
          .host = ties_.c_str()};
}

TunerView Session::ViewForNewTuner() {
  TunerView view = tuner_view();
  if (profiles_.empty()) return view;
  if (!has_seen_init_) {
    const JudgedProfile& nearest = profiles_.all().front();
    profiles_.Forgo(nearest, nearest.mismatch.empty()
                                 ? "this program's inits do not pass through the gate's wrapper"
                                 : nearest.mismatch);
  }
  const JudgedProfile* granted = GrantedProfile();
  view.is_decided = true;
  view.profile_path = granted == nullptr ? "" : granted->file.path.c_str();
  view.profile_error = "";
  view.profile = granted == nullptr ? "" : granted->file.contents.data();
  view.profile_size = granted == nullptr ? 0 : granted->file.contents.size();
  return view;
}

void Session::Enter(Mode mode, WayIn way) {
  const bool must_apply = mode != Mode::kReport && !report_.applied;
  if (announced_ && !must_apply) return;
  // Set first: the host's log callback may call back into the gate.
  announced_ = true;
  report_.mode = mode;
  report_.applied = must_apply;
  if (!is_supported_) {
    Log(absl::StrCat(nccl_.path(), " is NCCL ", FormatNcclVersion(tuner_view().nccl_version),
                     ", and the gate needs 2.21 or later; leaving it alone"));
  }
  for (const auto& [finding, handling] : report_.plan.findings) {
    const bool is_change = handling == Handling::kRepair || handling == Handling::kOverride;
    Log(absl::StrCat(handling == Handling::kRepair ? "" : "warning: ", finding.Line(),
                     is_change && !must_apply ? " (not done: the mode is report)" : ""));
  }
  if (must_apply && is_supported_) Apply(way, report_.plan);
  profiles_.Announce(must_apply);
  WriteReportFile(report_);
}

void Session::Apply(WayIn way, const Plan& plan) {
  std::map<std::string, std::string> settings = plan.settings;
  if ((!settings.empty() || profiles_.AnyApplies()) &&
      (way == WayIn::kWrapper || way == WayIn::kNcclCall)) {
    const absl::StatusOr<Driver> driver = Driver::Load();
    arrived_late_ = driver.ok() && HasBegunAnInit(nccl_, *driver);
  }
  if (arrived_late_ && !is_frozen_) profiles_.Drop("NCCL was running before the gate arrived");
  if (profiles_.AnyApplies()) AskNotToCache(nccl_);
  settings.merge(profiles_.ProcessWideSettings());
  if (user_.Find(kTunerSetting) == nullptr &&
      (profiles_.empty() ? !tuner::NamedProfile().empty() : profiles_.AnyApplies())) {
    settings[kTunerSetting] = InstalledPath("lib/libnccl-tuner-gate.so");
  }
  if (!settings.empty()) {
    absl::Status served = ServeSettings(nccl_, settings);
    if (served.ok() && tuner_view().nccl_version >= nccl::since::kEnvPlugins) {
      const UserSetting* plugin = user_.Find("NCCL_ENV_PLUGIN");
      served = CheckNoOtherEnvPlugin(plugin == nullptr ? "" : plugin->value);
    }
    // The env plugin is asked for every setting in any case.
    if (!served.ok() && way != WayIn::kEnvPlugin) {
      NoteFailure("the settings", served);
      profiles_.Drop("NCCL takes no setting from the gate");
    }
  }
  // NCCL reads this one on entering an init call, before it loads the net plugin.
  if (const char* name = "NCCL_CUMEM_HOST_ENABLE";
      way == WayIn::kNetPlugin && settings.contains(name)) {
    NoteTooLate(name);
  }
  for (const Repair repair : plan.repairs) {
    const absl::Status applied = ApplyRepair(repair, nccl_);
    if (!applied.ok()) NoteFailure(kRepairNames[static_cast<int>(repair)], applied);
  }
}

bool Session::HasObjection(Ranks ranks) const {
  return !is_supported_ ||
         report_.plan.StrictRefuses(ranks.count > report_.facts.machine.host_gpus) ||
         !report_.failures.empty() || !report_.too_late.empty();
}

void Session::NoteSettingsThatCameTooLate() {
  if (!std::exchange(arrived_late_, false)) return;
  for (const auto& [name, value] : report_.plan.settings) {
    if (!NcclHasAskedFor(name)) NoteTooLate(name);
  }
  if (!report_.too_late.empty()) WriteReportFile(report_, /*is_update=*/true);
}

void Session::BeginInit() {
  has_seen_init_ = true;
  proof_ = ProfileProof::kNone;
  report_.job_findings.clear();
  NoteInit(InitState::kPending);
}

void Session::Adopt(const job::Decision& decision) {
  if (decision.same_profile)
    proof_ = *decision.same_profile ? ProfileProof::kSame : ProfileProof::kDifferent;
  Plan more;
  for (const auto& [name, value, reason] : decision.concessions) {
    const bool is_spill = name == job::kSpill;
    // The ranks of one process all bring the same decision.
    if (is_spill ? report_.plan.repairs.contains(Repair::kSharedMemory)
                 : report_.plan.settings.contains(name) && report_.plan.settings[name] == value)
      continue;
    for (Plan* plan : {&more, &report_.plan}) {
      if (is_spill) {
        plan->repairs.insert(Repair::kSharedMemory);
      } else {
        plan->settings[name] = value;
      }
    }
    const UserSetting* own = user_.Find(name);
    const Finding finding{
        name == "NCCL_MNNVL_ENABLE" ? Cause("fabric-unavailable") : Cause("ranks-differ"), reason,
        is_spill ? "keeping segments out of /dev/shm here too, so that the ranks agree"
                 : absl::StrCat(
                       "setting ", name, "=", value,
                       own == nullptr ? "" : ", overriding " + own->value + " from " + own->source,
                       ": the ranks must agree")};
    report_.plan.Add(Handling::kRepair, finding);
    Log(finding.Line());
  }
  if (more.settings.empty() && more.repairs.empty()) return;
  Apply(WayIn::kNcclCall, more);
  const std::string plan = FingerprintOf(report_.facts, user_, report_.plan, "").plan;
  if (std::exchange(fingerprint_.plan, plan) != plan)
    profiles_.Drop("the ranks have agreed on another plan");
  WriteReportFile(report_, /*is_update=*/true);
}

void Session::NoteJobFinding(const PlannedFinding& finding) {
  report_.job_findings.push_back(finding);
  WriteReportFile(report_, /*is_update=*/true);
}

void Session::NoteInit(InitState state) {
  if (std::exchange(report_.init, state) != state) WriteReportFile(report_, /*is_update=*/true);
}

void Session::NoteFailure(std::string_view what, const absl::Status& error) {
  report_.failures.push_back(absl::StrCat("could not apply ", what, ": ", error.message()));
  Log("warning: " + report_.failures.back());
}

void Session::NoteTooLate(const std::string& name) {
  report_.too_late.push_back(name);
  Log(absl::StrCat("warning: too late for ", name, "=", report_.plan.settings.at(name),
                   ": NCCL was running before the gate arrived, and keeps the value it first read; "
                   "set it in the environment, or start the job with `nccl-gate run`"));
}

}  // namespace nccl_gate
