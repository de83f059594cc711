#include "table.hpp"

#include <algorithm>

#include "printable.hpp"

namespace oncejit::cli {
namespace {

constexpr std::size_t column_gap = 2;
constexpr std::size_t comfortable_column = 36;
constexpr std::size_t narrowest_column = 8;

}  // namespace

Table::Table(std::vector<Column> columns) : columns_(std::move(columns)), widest_(columns_.size()) {
  if (columns_.back().title.empty()) return;
  std::vector<Cell> heading;
  heading.reserve(columns_.size());
  for (const auto& column : columns_) heading.emplace_back(column.title, Style::bold);
  add(std::move(heading));
}

void Table::add(std::vector<Cell> row) {
  row.resize(columns_.size());
  for (std::size_t i = 0; i < row.size(); ++i) {
    row[i].text = printable(row[i].text);
    widest_[i] = std::max(widest_[i], width_of(row[i].text));
  }
  rows_.push_back(std::move(row));
}

std::vector<std::size_t> Table::widths_within(std::size_t limit) const {
  auto widths = widest_;
  const auto excess = [&] {
    std::size_t total = 0;
    for (const std::size_t width : widths) total += width > 0 ? width + column_gap : 0;
    return total > column_gap && total - column_gap > limit;
  };
  const auto squeeze_to = [&](std::size_t least) {
    while (excess()) {
      std::size_t* widest = nullptr;
      for (std::size_t i = 0; i < widths.size(); ++i) {
        const bool gives_way = columns_[i].kind >= Column::Kind::cut && widths[i] > least;
        if (gives_way && (widest == nullptr || widths[i] > *widest)) widest = &widths[i];
      }
      if (widest == nullptr) return;
      --*widest;
    }
  };
  auto unsqueezed = widths;
  for (std::size_t i = widths.size(); i-- > 0;) {
    if (!columns_[i].optional) continue;
    squeeze_to(comfortable_column);
    if (!excess()) break;
    unsqueezed[i] = 0;
    widths = unsqueezed;
  }
  squeeze_to(narrowest_column);
  return widths;
}

void Table::print_row(Console& console, const std::vector<Cell>& row,
                      const std::vector<std::size_t>& widths) const {
  std::vector<Cell> overflow;
  std::size_t blanks = 0;  // held back, so that no line ends in spaces
  for (std::size_t i = 0; i < row.size(); ++i) {
    if (widths[i] == 0) continue;
    std::string_view text = row[i].text;
    std::string shortened;
    if (widths[i] < widest_[i] && width_of(text) > widths[i]) {
      if (columns_[i].kind == Column::Kind::cut) {
        text = shortened = std::string(start_within(text, widths[i] - 1)) + "…";
      } else if (const auto first = wrapped(text, widths[i]).front(); first.size() < text.size()) {
        overflow.resize(row.size());
        overflow[i] = {std::string(text.substr(first.size() + 1)), row[i].style};
        text = first;
      }
    }
    std::size_t padding = widths[i] - std::min(widths[i], width_of(text));
    if (columns_[i].kind == Column::Kind::right) blanks += std::exchange(padding, 0);
    if (!text.empty()) console.write(std::string(std::exchange(blanks, 0), ' ')).write(text, row[i].style);
    blanks += padding + column_gap;
  }
  console.line();
  if (!overflow.empty()) print_row(console, overflow, widths);
}

void Table::print(Console& console) const {
  const auto widths = widths_within(console.width());
  for (const auto& row : rows_) print_row(console, row, widths);
}

}  // namespace oncejit::cli
