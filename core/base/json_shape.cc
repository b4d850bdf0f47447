#include "core/base/json_shape.h"

#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/base/text.h"

namespace nccl_gate {
namespace {

using nlohmann::json;

// A pass of its own, because with a callback the library's parser takes quadratic time on a list
// of objects.
class ShapeChecker final : public json::json_sax_t {
 public:
  const absl::Status& status() const { return status_; }

  bool start_object(size_t) override { return Open(); }
  bool start_array(size_t) override { return Open(); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }

  bool key(string_t& name) override {
    return keys_of_open_.back().insert(name).second || Refuse(Quote(name) + " is given twice");
  }

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t&) override { return true; }
  bool string(string_t&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool parse_error(size_t, const std::string&, const json::exception&) override { return false; }

 private:
  bool Open() {
    if (keys_of_open_.size() == kMostJsonLevels) {
      return Refuse(
          absl::StrCat("the document is nested too deeply (over ", kMostJsonLevels, " levels)"));
    }
    if (++containers_ > kMostJsonContainers) {
      return Refuse(
          absl::StrCat("the document has over ", kMostJsonContainers, " objects and arrays"));
    }
    keys_of_open_.emplace_back();
    return true;
  }

  bool Close() {
    keys_of_open_.pop_back();
    return true;
  }

  bool Refuse(const std::string& reason) {
    status_ = absl::InvalidArgumentError(reason);
    return false;
  }

  std::vector<std::set<std::string>> keys_of_open_;
  size_t containers_ = 0;
  absl::Status status_;
};

}  // namespace

absl::Status CheckJsonShape(std::string_view text) {
  ShapeChecker checker;
  json::sax_parse(text, &checker, json::input_format_t::json, /*strict=*/true,
                  /*ignore_comments=*/true);
  return checker.status();
}

}  // namespace nccl_gate
