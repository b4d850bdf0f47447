#include "cli/tune/chart.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "cli/tune/table.h"
#include "core/base/text.h"

namespace nccl_gate::tune {
namespace {

constexpr double kWidth = 800;
constexpr double kHeaderHeight = 56;
constexpr double kPanelHeight = 330;
constexpr double kPlotLeft = 72;
constexpr double kPlotRight = kWidth - 24;
constexpr double kPlotTop = 30;
constexpr double kPlotBottom = kPanelHeight - 40;
constexpr const char* kDefaultColour = "#6b7280";
constexpr const char* kTunedColour = "#0b66c3";

std::string Text(double x, double y, std::string_view attributes, std::string_view text) {
  return absl::StrFormat("<text x='%.1f' y='%.1f' %s>%s</text>\n", x, y, attributes,
                         absl::StrReplaceAll(text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}}));
}

std::string Line(std::string_view points, std::string_view colour, double width) {
  return absl::StrFormat("<polyline points='%s' fill='none' stroke='%s' stroke-width='%.1f'/>\n",
                         points, colour, width);
}

std::string FormatTime(double microseconds) {
  return microseconds < 1000 ? absl::StrCat(microseconds, " µs")
                             : absl::StrCat(microseconds / 1000, " ms");
}

double TunedMicroseconds(const Point& point) {
  return point.UntunedMicroseconds() / point.Speedup();
}

class Panel {
 public:
  explicit Panel(std::span<const Point> points) : points_(points) {
    double fastest = TunedMicroseconds(points[0]);
    double slowest = fastest;
    for (const Point& point : points) {
      fastest = std::min(fastest, TunedMicroseconds(point));
      slowest = std::max(slowest, point.UntunedMicroseconds());
    }
    // Room for the labels under the line.
    low_decade_ = static_cast<int>(std::floor(std::log10(std::max(fastest / 1.4, 1e-3))));
    high_decade_ = static_cast<int>(std::floor(std::log10(std::max(slowest, 1e-3)))) + 1;
  }

  std::string Draw() const {
    return absl::StrCat(
        Text(kPlotLeft, kPlotTop - 10, "font-weight='bold'",
             absl::StrCat(Name(points_[0].collective), ": time of one call, by size")),
        Axes(), Curve(std::mem_fn(&Point::UntunedMicroseconds), kDefaultColour, 4),
        Curve(TunedMicroseconds, kTunedColour, 2), Speedups());
  }

 private:
  double X(size_t index) const {
    return std::lerp(kPlotLeft, kPlotRight,
                     (static_cast<double>(index) + 0.5) / static_cast<double>(points_.size()));
  }

  double Y(double microseconds) const {
    return std::lerp(kPlotBottom, kPlotTop,
                     (std::log10(microseconds) - low_decade_) / (high_decade_ - low_decade_));
  }

  std::string Axes() const {
    std::string svg;
    for (int decade = low_decade_; decade <= high_decade_; ++decade) {
      const double time = std::pow(10, decade);
      svg +=
          Line(absl::StrCat(kPlotLeft, ",", Y(time), " ", kPlotRight, ",", Y(time)), "#e5e7eb", 1);
      svg += Text(kPlotLeft - 8, Y(time) + 4, "text-anchor='end'", FormatTime(time));
    }
    for (size_t i = 0; i < points_.size(); i += (points_.size() + 9) / 10) {
      svg += Text(X(i), kPlotBottom + 18, "text-anchor='middle'", FormatBytes(points_[i].bytes));
    }
    return svg;
  }

  std::string Curve(const std::function<double(const Point&)>& time, const char* colour,
                    double width) const {
    std::string vertices;
    std::string dots;
    for (size_t i = 0; i < points_.size(); ++i) {
      const double y = Y(time(points_[i]));
      absl::StrAppendFormat(&vertices, "%.1f,%.1f ", X(i), y);
      absl::StrAppendFormat(&dots, "<circle cx='%.1f' cy='%.1f' r='%.1f' fill='%s'/>\n", X(i), y,
                            width / 2 + 2, colour);
    }
    return Line(vertices, colour, width) + dots;
  }

  std::string Speedups() const {
    std::string svg;
    for (size_t i = 0; i < points_.size(); ++i) {
      if (!points_[i].Kept()) continue;
      svg += Text(X(i), Y(TunedMicroseconds(points_[i])) + 18,
                  absl::StrCat("font-size='11' fill='", kTunedColour, "'"),
                  absl::StrFormat("%.2f×", points_[i].Speedup()));
    }
    return svg;
  }

  std::span<const Point> points_;
  int low_decade_;
  int high_decade_;
};

std::string Legend(double x, const char* colour, double width, std::string_view name) {
  return Line(absl::StrCat(x, ",44 ", x + 24, ",44"), colour, width) + Text(x + 30, 48, "", name);
}

}  // namespace

std::string DrawChart(const SweepResult& result) {
  std::string panels;
  double height = kHeaderHeight;
  for (auto first = result.points.begin(); first != result.points.end(); height += kPanelHeight) {
    const auto end = std::find_if(first, result.points.end(), [&](const Point& point) {
      return point.collective != first->collective;
    });
    absl::StrAppend(&panels, "<g transform='translate(0,", height, ")'>\n",
                    Panel({&*first, static_cast<size_t>(end - first)}).Draw(), "</g>\n");
    first = end;
  }
  return absl::StrCat(
      absl::StrFormat("<svg xmlns='http://www.w3.org/2000/svg' width='%1$g' height='%2$g' "
                      "viewBox='0 0 %1$g %2$g' font-family='sans-serif' font-size='12'>\n",
                      kWidth, height),
      "<rect width='100%' height='100%' fill='white'/>\n",
      Text(kPlotLeft, 24, "font-size='15'", Headline(result.fingerprint)),
      Legend(kPlotLeft, kDefaultColour, 4, "default"),
      Legend(kPlotLeft + 100, kTunedColour, 2, "tuned"), panels, "</svg>\n");
}

}  // namespace nccl_gate::tune
