#include "client/kernelctl/load/plot.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "client/kernelctl/text.h"

namespace kernelserve::ctl {
namespace {

constexpr int kColours = 6;

// The picture, and the edges of the area inside its axes.
constexpr int kWidth = 520, kHeight = 290;
constexpr int kLeft = 84, kRight = 494, kTop = 12, kBottom = 240;

// Lines with more points than this would be hidden by their dots.
constexpr size_t kMostDots = 24;

// An axis that holds some values and ends on round numbers.
class Scale {
 public:
  Scale(const std::vector<double>& values, bool logarithmic) : logarithmic_(logarithmic) {
    const auto [least, most] = std::ranges::minmax(values);
    if (logarithmic) {
      const int first = static_cast<int>(std::floor(std::log10(least)));
      const int last = std::max(first + 1, static_cast<int>(std::ceil(std::log10(most) - 1e-9)));
      for (int power = first; power <= last; ++power) ticks_.push_back(std::pow(10, power));
      return;
    }
    const double top = most > 0 ? most : 1;
    constexpr int kMostSteps = 6;
    double step = std::pow(10, std::floor(std::log10(top / kMostSteps)));
    for (const double factor : {2.0, 2.5, 2.0}) {
      if (top > kMostSteps * step) step *= factor;
    }
    for (int i = 0; i <= std::ceil(top / step); ++i) ticks_.push_back(i * step);
  }

  const std::vector<double>& ticks() const { return ticks_; }

  // Where `value` is drawn, if the axis runs from `start` to `end`.
  double Place(double value, int start, int end) const {
    const auto warp = [this](double v) { return logarithmic_ ? std::log10(v) : v; };
    const double first = warp(ticks_.front());
    return start + (end - start) * (warp(value) - first) / (warp(ticks_.back()) - first);
  }

 private:
  bool logarithmic_;
  std::vector<double> ticks_;
};

std::string Figure(const std::string& title, const std::string& body,
                   const std::vector<std::string>& legend) {
  std::string html =
      absl::StrCat("<figure><figcaption>", EscapeHtml(title), "</figcaption>\n", body, "<ul>");
  for (size_t i = 0; i < legend.size(); ++i) {
    absl::StrAppendFormat(&html, R"(<li><i class="c%d"></i>%s</li>)", i % kColours,
                          EscapeHtml(legend[i]));
  }
  return html + "</ul></figure>\n";
}

std::string Grid(const Axis& x, const Scale& across, const Axis& y, const Scale& up) {
  std::string svg;
  for (const double tick : across.ticks()) {
    const double at = across.Place(tick, kLeft, kRight);
    absl::StrAppendFormat(&svg,
                          R"(<path class="grid" d="M%.1f %dV%d"/>)"
                          R"(<text x="%.1f" y="%d" text-anchor="middle">%s</text>)",
                          at, kTop, kBottom, at, kBottom + 18, EscapeHtml(x.format(tick)));
  }
  for (const double tick : up.ticks()) {
    const double at = up.Place(tick, kBottom, kTop);
    absl::StrAppendFormat(&svg,
                          R"(<path class="grid" d="M%d %.1fH%d"/>)"
                          R"(<text x="%d" y="%.1f" text-anchor="end">%s</text>)",
                          kLeft, at, kRight, kLeft - 8, at + 4, EscapeHtml(y.format(tick)));
  }
  absl::StrAppendFormat(
      &svg,
      R"(<text x="%d" y="%d" text-anchor="middle">%s</text>)"
      R"svg(<text transform="translate(12 %d) rotate(-90)" text-anchor="middle">%s</text>)svg",
      (kLeft + kRight) / 2, kHeight - 8, EscapeHtml(x.title), (kTop + kBottom) / 2,
      EscapeHtml(y.title));
  return svg;
}

}  // namespace

std::string EscapeHtml(absl::string_view text) {
  return absl::StrReplaceAll(
      Printable(text),
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

std::string LinePlot(const std::string& title, const Axis& x, const Axis& y,
                     std::vector<Series> series) {
  const auto fits = [](const Axis& axis, double value) {
    return std::isfinite(value) && (axis.logarithmic ? value > 0 : value >= 0);
  };
  std::vector<double> xs, ys;
  std::vector<std::string> legend;
  for (Series& line : series) {
    std::erase_if(line.points, [&](const auto& p) { return !fits(x, p.x) || !fits(y, p.y); });
    for (const Series::Point& point : line.points) {
      xs.push_back(point.x);
      ys.push_back(point.y);
    }
    legend.push_back(line.name);
  }
  if (xs.empty()) return Figure(title, "<p>No call succeeded.</p>", {});

  const Scale across(xs, x.logarithmic), up(ys, y.logarithmic);
  std::string svg = absl::StrFormat(R"(<svg viewBox="0 0 %d %d" role="img" aria-label="%s">%s)",
                                    kWidth, kHeight, EscapeHtml(title), Grid(x, across, y, up));
  for (size_t i = 0; i < series.size(); ++i) {
    const Series& line = series[i];
    std::string points, dots;
    for (const Series::Point& point : line.points) {
      const double left = across.Place(point.x, kLeft, kRight);
      const double top = up.Place(point.y, kBottom, kTop);
      absl::StrAppendFormat(&points, "%.1f,%.1f ", left, top);
      if (line.dashed || line.points.size() > kMostDots) continue;
      absl::StrAppendFormat(
          &dots, R"(<circle cx="%.1f" cy="%.1f" r="3"><title>%s</title></circle>)", left, top,
          EscapeHtml(absl::StrCat(line.name, ": ", y.format(point.y), " at ", x.format(point.x))));
    }
    absl::StrAppendFormat(&svg, R"(<g class="c%d"><polyline%s points="%s"/>%s</g>)", i % kColours,
                          line.dashed ? R"( stroke-dasharray="6 4")" : "", points, dots);
  }
  return Figure(title, svg + "</svg>", legend);
}

std::string SplitPlot(const std::string& title, const std::vector<std::string>& parts,
                      const std::vector<Bar>& bars) {
  std::string html;
  for (const Bar& bar : bars) {
    const double total = std::reduce(bar.seconds.begin(), bar.seconds.end());
    if (total <= 0) continue;
    absl::StrAppendFormat(&html, R"(<p>%s: %s</p><div class="bar">)", EscapeHtml(bar.name),
                          FormatSeconds(total));
    for (size_t i = 0; i < parts.size(); ++i) {
      absl::StrAppendFormat(&html, R"(<i class="c%d" style="width:%.2f%%" title="%s %s"></i>)",
                            i % kColours, 100 * bar.seconds[i] / total, EscapeHtml(parts[i]),
                            FormatSeconds(bar.seconds[i]));
    }
    html += "</div>";
  }
  return Figure(title, html, parts);
}

}  // namespace kernelserve::ctl
