#include "cli/tune/tune.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "cli/common/exit_status.h"
#include "cli/common/launch.h"
#include "cli/common/library_search.h"
#include "cli/common/local_facts.h"
#include "cli/tune/chart.h"
#include "cli/tune/model.h"
#include "cli/tune/options.h"
#include "cli/tune/procedure.h"
#include "cli/tune/progress_bar.h"
#include "cli/tune/table.h"
#include "cli/tune/worker_process.h"
#include "core/base/file.h"
#include "core/base/install_tree.h"
#include "core/base/log.h"
#include "core/base/numa.h"
#include "core/base/status_macros.h"
#include "core/policy/profile_rules.h"
#include "core/profile/profile_json.h"
#include "core/profile/store.h"

namespace nccl_gate::tune {
namespace {

// Each is empty where none is to be written.
struct Destinations {
  std::string profile;
  std::string chart;
  std::string store;
};

// Before the sweep, so that a typing error does not cost its minutes.
absl::Status CheckWritable(const std::string& path) {
  struct stat file = {};
  if (stat(path.c_str(), &file) == 0 && S_ISDIR(file.st_mode)) {
    return absl::InvalidArgumentError(absl::StrCat("\"", path, "\" is a directory"));
  }
  if (lstat(path.c_str(), &file) == 0 && !S_ISREG(file.st_mode) && access(path.c_str(), W_OK) == 0)
    return absl::OkStatus();
  const std::string directory = path.substr(0, path.rfind('/') + 1) + ".";
  return access(directory.c_str(), W_OK) == 0 ? absl::OkStatus() : ErrnoError(path);
}

absl::StatusOr<Destinations> ChooseDestinations(const Arguments& arguments) {
  Destinations to = {arguments.output, arguments.chart};
  if (to.profile.empty() && !arguments.install) to.profile = "nccl-gate-profile.json";
  if (to.chart.empty() && !to.profile.empty() && !IsStream(to.profile))
    to.chart = absl::StrCat(absl::StripSuffix(to.profile, ".json"), ".svg");
  if (!to.chart.empty() && to.chart == to.profile)
    return absl::InvalidArgumentError("--chart and --output name the same file");
  if (arguments.install) {
    to.store = tuner::StoreDirectory();
    if (to.store.empty())
      return absl::InvalidArgumentError("--install needs HOME or NCCL_GATE_PROFILE_DIR");
    std::error_code error;
    std::filesystem::create_directories(to.store, error);
    if (error) return absl::InvalidArgumentError(absl::StrCat(to.store, ": ", error.message()));
    if (access(to.store.c_str(), W_OK) != 0) return ErrnoError(to.store);
  }
  for (const std::string& path : {to.profile, to.chart}) {
    if (!path.empty()) RETURN_IF_ERROR(CheckWritable(path));
  }
  return to;
}

absl::StatusOr<Tuning> TuneWithProgress(const Arguments& arguments, const Knobs& knobs,
                                        const SweepOptions& options, const WorkerOptions& worker) {
  ProgressBar bar;
  const ProgressCallback progress = [&](double done, std::string_view step) {
    bar.Show(done, step);
  };
  const StartWithSetup start = [&](const Setup& setup) { return StartWorker(worker, setup); };
  constexpr double kNcclsShare = 0.6;
  absl::StatusOr<Tuning> tuning =
      MakeProfile(knobs.searched, options, knobs.users_buffer_bytes, start,
                  arguments.host_all_reduce ? Between(0, kNcclsShare, progress) : progress);
  if (!tuning.ok() || !arguments.host_all_reduce) return tuning;
  AddHostAllReduce(*tuning, options, UsableNumaNodes(),
                   std::chrono::seconds(arguments.check_seconds), start,
                   Between(kNcclsShare, 1, progress));
  progress(1, "done");
  return tuning;
}

std::string Summary(const tuner::Profile& profile, const std::string& file,
                    const std::string& installed) {
  const size_t count = profile.rules.size();
  if (count == 0 && !profile.TurnsAnythingOn()) {
    return absl::StrCat("Nothing beats NCCL's choices here, so ", file.empty() ? installed : file,
                        " has no rules.\n");
  }
  return absl::StrCat(
      FormatSettings(profile), profile.TurnsAnythingOn() ? "Wrote that and " : "Wrote ", count,
      count == 1 ? " rule" : " rules", " for NCCL. ",
      installed.empty()
          ? "To use the profile, set " + VariablesFor(profile.measured_under.value(), file)
          : "Jobs under the gate now follow the profile where it fits. It is " + installed,
      "\n");
}

absl::Status Publish(const Tuning& tuning, const Destinations& to) {
  const std::string profile = tuner::ProfileToJson(tuning.profile);
  const std::string installed =
      to.store.empty() ? "" : tuner::PathInStore(tuning.sweep.fingerprint);
  const auto write = [](const std::string& path, std::string_view contents) {
    return path.empty() ? absl::OkStatus() : WriteOutputFile(path, contents);
  };
  // The files first: a closed pipe on standard output ends this process.
  absl::Status wrote_profile = write(to.profile, profile);
  wrote_profile.Update(write(installed, profile));
  const absl::Status wrote_chart = write(to.chart, DrawChart(tuning.sweep));

  for (const std::string& failure : tuning.sweep.failures) Log(failure);
  if (!tuning.why_no_settings.empty()) Log("the settings are left out: " + tuning.why_no_settings);
  if (!tuning.host_failure.empty()) Log(tuning.host_failure);
  WriteAll(STDOUT_FILENO, FormatTable(tuning.sweep) + "\n" + FormatAttempts(tuning.attempts));
  for (const HostSearch& search : tuning.host) WriteAll(STDOUT_FILENO, FormatHostSearch(search));
  if (!wrote_profile.ok()) {
    WriteAll(STDOUT_FILENO, profile);
    return wrote_profile;
  }
  WriteAll(STDOUT_FILENO, Summary(tuning.profile, to.profile, installed));
  RETURN_IF_ERROR(wrote_chart);
  if (!to.chart.empty()) WriteAll(STDOUT_FILENO, absl::StrCat("The chart is ", to.chart, "\n"));
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Model>> TakeModel(Arguments& arguments) {
  if (arguments.model.empty()) return std::nullopt;
  ASSIGN_OR_RETURN(const Model model, ReadModel(arguments.model));
  arguments.hidden_size = model.hidden_size;
  if (arguments.has_types) return model;
  if (model.type == ElementType::kHalf) std::ranges::reverse(arguments.types);
  if (!model.type)
    Log("the model names no type of 16 bits, so this tunes for bf16; give --types if its server "
        "uses another");
  return model;
}

std::optional<int> GpuInUse(const Machine& machine, const std::vector<int>& devices) {
  for (int gpu = 0; gpu < std::ssize(machine.gpus); ++gpu) {
    if (machine.gpus[gpu].in_use && (devices.empty() || std::ranges::count(devices, gpu) != 0))
      return gpu;
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<int> Tune(Arguments arguments) {
  ASSIGN_OR_RETURN(const std::optional<Model> model, TakeModel(arguments));
  ASSIGN_OR_RETURN(const std::string nccl, FindNccl());
  ASSIGN_OR_RETURN(const EnvironmentChanges preload, cli::Preload({cli::PlainWrapper().preloaded}));
  ASSIGN_OR_RETURN(const EnvironmentChanges preload_host_all_reduce,
                   arguments.host_all_reduce
                       ? cli::Preload({cli::WrapperWithHostAllReduce().preloaded})
                       : EnvironmentChanges());
  ASSIGN_OR_RETURN(const SweepOptions options, ParseSweep(arguments));
  ASSIGN_OR_RETURN(const Destinations destinations, ChooseDestinations(arguments));
  ASSIGN_OR_RETURN(const Facts facts, cli::ProbeThisMachine());
  ASSIGN_OR_RETURN(const Knobs knobs, ChooseKnobs(arguments, facts));
  if (const std::optional<int> gpu = GpuInUse(facts.machine, arguments.devices);
      gpu && !arguments.force) {
    Log(absl::StrCat("cannot tune: another process uses GPU ", *gpu,
                     ", and each would distort the other; stop it, choose other GPUs with "
                     "--devices, or give --force"));
    return cli::kExitCannotWork;
  }

  const WorkerOptions worker = {
      .worker = InstalledPath("libexec/nccl-gate-tune-worker"),
      .tuner = InstalledPath("lib/libnccl-tuner-gate.so"),
      .nccl = nccl,
      .preload = preload,
      .preload_host_all_reduce = preload_host_all_reduce,
      .devices = arguments.devices,
      .devices_to_record = DevicesToRecord(facts.machine, arguments.devices),
      .max_bytes = std::max(options.max_bytes, knobs.searched.empty() ? 0 : kLargestGuardedSize),
      .patience = std::chrono::seconds(arguments.timeout_seconds)};
  absl::StatusOr<Tuning> tuning = TuneWithProgress(arguments, knobs, options, worker);
  if (absl::IsInvalidArgument(tuning.status())) return tuning.status();
  if (!tuning.ok()) {
    Log(absl::StrCat("cannot tune: ", tuning.status().message()));
    return cli::kExitCannotWork;
  }
  tuning->attempts.insert(tuning->attempts.end(), knobs.left_alone.begin(), knobs.left_alone.end());
  RETURN_IF_ERROR(Publish(*tuning, destinations));
  if (model) WriteAll(STDOUT_FILENO, EstimateGain(*model, *tuning));
  return cli::kExitOk;
}

absl::StatusOr<int> ShowProfile(const std::string& path) {
  ASSIGN_OR_RETURN(const tuner::Profile profile, tuner::ReadProfile(path, tuner::Purpose::kShow));
  WriteAll(STDOUT_FILENO, FormatProfile(profile));
  return cli::kExitOk;
}

}  // namespace nccl_gate::tune
