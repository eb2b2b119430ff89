// Draws a run's scores over its epochs as an SVG picture, one panel for each score.
#include <cmath>

#include "core/message.hpp"
#include "train/trainer/history.hpp"

namespace lz {
namespace {

constexpr int kWidth = 640;
constexpr int kPanelHeight = 260;
/// The plot's edges within a panel.
constexpr double kLeft = 64;
constexpr double kRight = 616;
constexpr double kTop = 40;
constexpr double kBottom = 216;

struct Curve {
  const char* name;
  const char* color;
  std::vector<double> values;
};

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : text) {
    const bool isControl = static_cast<unsigned char>(letter) < ' ';
    safe += letter == '<'   ? "&lt;"
            : letter == '>' ? "&gt;"
            : letter == '&' ? "&amp;"
                            : std::string(1, isControl ? ' ' : letter);
  }
  return safe;
}

std::string coordinate(double value) { return numberText(value, 4); }

std::string label(double x, double y, std::string_view style, std::string_view text) {
  return message("<text x='", coordinate(x), "' y='", coordinate(y), "' ", style, ">", escaped(text),
                 "</text>\n");
}

/// 1, 2 or 5 times a power of ten that cuts `span` into at most five parts.
double tickStep(double span) {
  const double power = std::pow(10, std::floor(std::log10(span / 5)));
  for (const double factor : {1, 2, 5}) {
    if (span / (power * factor) <= 5) return power * factor;
  }
  return power * 10;
}

std::string panel(std::string_view title, const std::vector<Curve>& curves, int64_t epochs) {
  std::vector<double> finite;
  for (const Curve& curve : curves) {
    std::ranges::copy_if(curve.values, std::back_inserter(finite),
                         [](double value) { return std::isfinite(value); });
  }
  if (finite.empty()) finite.push_back(0);
  const auto [least, most] = std::ranges::minmax(finite);
  const double step = tickStep(std::max({most - least, std::abs(most) * 1e-3, 1e-12}));
  const double low = std::floor(least / step) * step;
  // Scores near the largest number overflow to a count that is not finite.
  const double ticks = std::fmin(std::fmax(std::ceil((most - low) / step), 1), 7);
  const auto yOf = [&](double value) { return std::lerp(kBottom, kTop, (value - low) / (ticks * step)); };
  const auto xOf = [&](int64_t epoch) {
    return std::lerp(kLeft, kRight,
                     epochs > 1 ? static_cast<double>(epoch - 1) / static_cast<double>(epochs - 1) : 0.5);
  };

  std::string svg = label(kLeft, kTop - 14, "font-weight='bold'", title);
  for (int tick = 0; tick <= ticks; ++tick) {
    const double y = yOf(low + tick * step);
    svg += message("<path d='M", coordinate(kLeft), " ", coordinate(y), "H", coordinate(kRight),
                   "' stroke='#ddd'/>\n");
    svg += label(kLeft - 8, y + 4, "text-anchor='end'", numberText(low + tick * step, 5));
  }
  const int64_t every = std::max<int64_t>(std::llround(tickStep(static_cast<double>(epochs))), 1);
  for (int64_t epoch = every; epoch <= epochs; epoch += every) {
    svg += label(xOf(epoch), kBottom + 18, "text-anchor='middle'", message(epoch));
  }
  svg += label((kLeft + kRight) / 2, kBottom + 36, "text-anchor='middle'", "epoch");

  double legendEnd = kRight;
  for (const Curve& curve : curves) {
    std::string points;
    for (int64_t i = 0; i < epochs; ++i) {
      if (std::isfinite(curve.values[i]))
        points += message(coordinate(xOf(i + 1)), ",", coordinate(yOf(curve.values[i])), " ");
    }
    // A point given twice is drawn as a dot.
    svg += message("<polyline points='", points, epochs == 1 ? points : "", "' fill='none' stroke='",
                   curve.color, "' stroke-width='", epochs == 1 ? 6 : 2,
                   "' stroke-linecap='round' stroke-linejoin='round'/>\n");
    svg += label(legendEnd, kTop - 14, message("text-anchor='end' fill='", curve.color, "'"), curve.name);
    legendEnd -= 64;
  }
  return svg;
}

}  // namespace

std::string asSvg(const History& history) {
  std::map<std::string, std::vector<Curve>> byScore;
  for (auto& [name, values] : columnsOf(history)) {
    const std::string score = name.substr(name.find('_') + 1);
    if (name.starts_with("train_"))
      byScore[score].push_back({"training", "#1764ab", std::move(values)});
    else if (name.starts_with("val_"))
      byScore[score].push_back({"validation", "#d95f02", std::move(values)});
  }
  std::string svg = message("<svg xmlns='http://www.w3.org/2000/svg' width='", kWidth, "' height='",
                            kPanelHeight * byScore.size(), "' font-family='sans-serif' font-size='12'>\n",
                            "<rect width='100%' height='100%' fill='white'/>\n");
  int top = 0;
  for (const auto& [score, curves] : byScore) {
    svg += message("<g transform='translate(0 ", top, ")'>\n", panel(score, curves, std::ssize(history)),
                   "</g>\n");
    top += kPanelHeight;
  }
  return svg + "</svg>\n";
}

}  // namespace lz
