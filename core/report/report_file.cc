#include "core/report/report_file.h"

#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/base/file.h"
#include "core/base/log.h"

namespace nccl_gate {
namespace {

std::string Expand(const std::string& pattern) {
  char name[256] = {};
  gethostname(name, sizeof name - 1);
  // NCCL, too, cuts the name at the first dot.
  const std::string_view host = std::string_view(name).substr(0, std::string_view(name).find('.'));
  return absl::StrReplaceAll(pattern, {{"%%", "%"}, {"%h", host}, {"%p", absl::StrCat(getpid())}});
}

}  // namespace

void WriteReportFile(const Report& report, bool is_update) {
  const std::string pattern = Variable("NCCL_GATE_REPORT");
  if (pattern.empty()) return;
  const std::string path = Expand(pattern);
  if (is_update && IsStream(path)) return;
  const absl::Status written = WriteOutputFile(path, ReportToJson(report), /*may_block=*/false);
  if (!written.ok() && !is_update)
    Log(absl::StrCat("cannot write NCCL_GATE_REPORT: ", written.message()));
}

}  // namespace nccl_gate
