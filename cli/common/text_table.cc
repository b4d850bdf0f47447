#include "cli/common/text_table.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/base/text.h"
#include "core/settings/variables.h"

namespace nccl_gate::cli {

std::string Render(std::vector<Row> rows, bool colour) {
  std::vector<size_t> widths;
  for (Row& row : rows) {
    for (Cell& cell : row) cell.text = Sanitise(cell.text);
    widths.resize(std::max(widths.size(), row.size()));
    // The last cell of a row may run on.
    for (size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].text.size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const Cell& cell = row[i];
      if (colour && cell.state != State::kUnknown) {
        absl::StrAppend(&text, cell.state == State::kWorks ? "\033[32m" : "\033[31m", cell.text,
                        "\033[0m");
      } else {
        text += cell.text;
      }
      if (i + 1 < row.size()) text.append(widths[i] - cell.text.size() + 2, ' ');
    }
    text += '\n';
  }
  return text + '\n';
}

bool OutputTakesColour() { return isatty(STDOUT_FILENO) != 0 && Variable("NO_COLOR").empty(); }

}  // namespace nccl_gate::cli
