#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

// Markup for the HTML report. Colours come from the page's classes c0 to c5.
namespace kernelserve::ctl {

// Anyone's text, made safe as an element's content or a quoted attribute's value.
std::string EscapeHtml(absl::string_view text);

struct Axis {
  std::string title;
  std::function<std::string(double)> format;
  bool logarithmic = false;  // A linear axis starts at 0.
};

struct Series {
  struct Point {
    double x, y;
  };

  std::string name;
  std::vector<Point> points;
  bool dashed = false;  // For a limit, as opposed to a measurement.
};

// A <figure> with a line for each series. Points that an axis cannot show are left out.
std::string LinePlot(const std::string& title, const Axis& x, const Axis& y,
                     std::vector<Series> series);

struct Bar {
  std::string name;
  std::vector<double> seconds;  // One for each part.
};

// A <figure> that splits each bar's time into its parts.
std::string SplitPlot(const std::string& title, const std::vector<std::string>& parts,
                      const std::vector<Bar>& bars);

}  // namespace kernelserve::ctl
