#include "core/profile/csv_rules.h"

#include <algorithm>
#include <array>
#include <climits>
#include <optional>
#include <stdexcept>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/base/text.h"
#include "core/profile/byte_size.h"

namespace nccl_gate::tuner {
namespace {

using Cells = std::vector<std::string>;

constexpr size_t kMostLines = 100'000;
constexpr size_t kLongestLine = 100'000;

enum Column {
  kCollective,
  kMinBytes,
  kMaxBytes,
  kAlgorithm,
  kProtocol,
  kChannels,
  kNodes,
  kRanks,
  kPipelinedOps,
  kRegistered,
  kColumnCount
};
constexpr size_t kRequiredColumns = kPipelinedOps;

// The example tuner's name comes first.
constexpr std::array<std::array<std::string_view, 3>, kColumnCount> kColumnNames = {{
    {"collective_type", "colltype", "collective"},
    {"min_bytes", "min_size", "min"},
    {"max_bytes", "max_size", "max"},
    {"algorithm", "algo"},
    {"protocol", "proto"},
    {"channels", "nChannels"},
    {"nNodes", "nodes"},
    {"nRanks", "ranks"},
    {"numPipeOps", "pipeOps", "pipelined_ops"},
    {"regBuff", "registered"},
}};

// Where each column stands in a row.
struct ColumnOrder {
  std::array<std::optional<size_t>, kColumnCount> positions = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  size_t width = kColumnCount;
};

// ParseCsvRules catches this, and adds the line number.
void RequireOfLine(bool holds, const auto&... problem) {
  if (!holds) throw std::invalid_argument(absl::StrCat(problem...));
}

bool IsSpreadsheetError(std::string_view text) {
  constexpr std::array kErrors = {"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!"};
  return std::ranges::any_of(kErrors, [&](const char* error) { return text.starts_with(error); });
}

// Without the comment, and without the empty cells that spreadsheets add at the end.
Cells Split(std::string_view line, char delimiter) {
  Cells cells(1);
  bool quoted = false;
  for (size_t i = 0; i < line.size(); ++i) {
    const char letter = line[i];
    if (letter == '"') {
      quoted = !quoted;
    } else if (letter == '#' && !quoted && !IsSpreadsheetError(line.substr(i))) {
      break;
    } else if (letter == delimiter && !quoted) {
      cells.emplace_back();
    } else {
      cells.back().push_back(letter);
    }
  }
  for (std::string& cell : cells) absl::StripAsciiWhitespace(&cell);
  // A spreadsheet quotes a comment that holds its delimiter.
  if (cells[0].starts_with('#') && !IsSpreadsheetError(cells[0])) cells.clear();
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

// The comma comes last, because rows with another delimiter can have commas in their numbers.
Cells SplitAtLikeliestDelimiter(std::string_view line) {
  Cells widest;
  for (const char delimiter : {';', '\t', '|', ','}) {
    Cells cells = Split(line, delimiter);
    if (cells.empty()) return cells;
    // Tabs and the like can also just pad the cells of a row with commas.
    const bool is_padding = cells[0].ends_with(',');
    if (cells.size() >= kRequiredColumns && !is_padding) return cells;
    if (cells.size() >= widest.size()) widest = std::move(cells);
  }
  return widest;
}

std::optional<Column> FindColumn(std::string_view title) {
  const std::string word = Simplify(title);
  for (int column = 0; column < kColumnCount && !word.empty(); ++column) {
    for (const std::string_view name : kColumnNames[column]) {
      if (Simplify(name) == word) return static_cast<Column>(column);
    }
  }
  return std::nullopt;
}

bool IsHeader(const Cells& cells) {
  const auto is_title = [](const std::string& cell) { return FindColumn(cell).has_value(); };
  return cells.size() < 100 && std::ranges::count_if(cells, is_title) >= 3;
}

// Columns with other titles, such as notes or row numbers, are left unread.
ColumnOrder ReadHeader(const Cells& cells) {
  ColumnOrder order = {.positions = {}, .width = cells.size()};
  for (size_t position = 0; position < cells.size(); ++position) {
    const std::optional<Column> column = FindColumn(cells[position]);
    // Leaving a misspelt condition unread would widen every rule.
    const std::string word = Simplify(cells[position]);
    RequireOfLine(column || !(absl::StrContains(word, "pipe") || absl::StrContains(word, "buf")),
                  "unknown column ", Quote(cells[position]), " (use numPipeOps or regBuff)");
    if (!column) continue;
    RequireOfLine(!order.positions[*column], "the header has two columns for ",
                  kColumnNames[*column][0]);
    order.positions[*column] = position;
  }
  for (size_t column = 0; column < kRequiredColumns; ++column)
    RequireOfLine(order.positions[column].has_value(), "the header has no column ",
                  kColumnNames[column][0]);
  return order;
}

// Text above the table. Anything that could be a damaged rule is not.
bool IsTitle(const Cells& cells) {
  const std::vector<std::string_view> words =
      absl::StrSplit(cells[0], absl::ByAnyChar(" :"), absl::SkipEmpty());
  const bool starts_like_rule = !words.empty() && ParseCollective(words[0]).ok() &&
                                (words.size() < 2 || absl::ascii_isdigit(words[1][0]));
  return cells.size() <= 3 && !starts_like_rule;
}

absl::StatusOr<int> ParseCount(std::string_view cell) {
  for (const std::string_view any : {"", "-1", "-1.0", "-1,0", "-1.00", "-1,00", "*", "any"}) {
    if (absl::AsciiStrToLower(cell) == any) return kAny;
  }
  const absl::StatusOr<uint64_t> count = ParseByteSize(cell);
  if (count.ok() && *count <= INT_MAX && absl::ascii_isdigit(cell.back())) {
    return static_cast<int>(*count);
  }
  return absl::InvalidArgumentError(Quote(cell) + " is not a count, or -1");
}

absl::StatusOr<uint64_t> ParseMaxBytes(std::string_view cell) {
  // The example tuner reads -1 as the largest number.
  if (cell == "-1") return kNoSizeLimit;
  return ParseByteSize(cell);
}

Rule ReadRule(const Cells& cells, const ColumnOrder& order) {
  const size_t needed =
      1 + std::max_element(order.positions.begin(), order.positions.begin() + kRequiredColumns)
              ->value_or(0);
  RequireOfLine(cells.size() >= needed && cells.size() <= order.width, "expected ", needed,
                needed == order.width ? "" : absl::StrCat(" to ", order.width), " fields, found ",
                cells.size());
  const auto read = [&](Column column, auto parse) {
    const size_t position = order.positions[column].value_or(cells.size());
    const auto parsed = parse(position < cells.size() ? cells[position] : "");
    // The errors of these columns already say which one is meant.
    const bool holds_a_name = column == kCollective || column == kAlgorithm || column == kProtocol;
    RequireOfLine(parsed.ok(), holds_a_name ? "" : kColumnNames[column][0],
                  holds_a_name ? "" : ": ", parsed.status().message());
    return *parsed;
  };
  Rule rule = {.collective = read(kCollective, ParseCollective),
               .min_bytes = read(kMinBytes, ParseByteSize),
               .max_bytes = read(kMaxBytes, ParseMaxBytes),
               .choice = {.algorithm = read(kAlgorithm, ParseAlgorithm),
                          .protocol = read(kProtocol, ParseProtocol)},
               .nodes = read(kNodes, ParseCount),
               .ranks = read(kRanks, ParseCount),
               .pipelined_ops = read(kPipelinedOps, ParseCount),
               .registered = read(kRegistered, ParseCount)};
  const absl::StatusOr<uint8_t> channels = ToChannelCount(read(kChannels, ParseCount));
  RequireOfLine(channels.ok(), channels.status().message());
  const absl::Status valid = Validate(rule);
  RequireOfLine(valid.ok(), valid.message());
  rule.choice.channels = *channels;
  return rule;
}

}  // namespace

absl::StatusOr<std::vector<Rule>> ParseCsvRules(std::string_view text) {
  // Also what word processors and web pages put for spaces, minus signs and quotes.
  const std::string plain = absl::StrReplaceAll(text, {{"\r\r\n", "\n"},
                                                       {"\r\n", "\n"},
                                                       {"\r", "\n"},
                                                       {"\x1a", ""},
                                                       {"\ufeff", ""},
                                                       {"\u00a0", " "},
                                                       {"\u202f", " "},
                                                       {"\u2212", "-"},
                                                       {"\u2013", "-"},
                                                       {"\u201c", "\""},
                                                       {"\u201d", "\""}});
  std::vector<Rule> rules;
  ColumnOrder order;
  bool in_table = false;
  size_t line_number = 0;
  try {
    for (const std::string_view line : absl::StrSplit(plain, '\n')) {
      RequireOfLine(++line_number <= kMostLines, "over ", kMostLines, " lines");
      RequireOfLine(line.size() <= kLongestLine, "over ", kLongestLine, " bytes");
      const Cells cells = SplitAtLikeliestDelimiter(line);
      if (cells.empty()) continue;
      if (IsHeader(cells)) {
        order = ReadHeader(cells);
      } else if (!in_table && IsTitle(cells)) {
        continue;
      } else {
        rules.push_back(ReadRule(cells, order));
        RequireOfLine(rules.size() <= kMaxRules, "over ", kMaxRules, " rules");
      }
      in_table = true;
    }
  } catch (const std::invalid_argument& error) {
    return absl::InvalidArgumentError(absl::StrCat("line ", line_number, ": ", error.what()));
  }
  if (rules.empty()) return absl::InvalidArgumentError("it is no JSON profile and has no CSV rule");
  return rules;
}

}  // namespace nccl_gate::tuner
