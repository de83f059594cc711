#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "console.hpp"

namespace oncejit::cli {

struct Column {
  /// `left` and `right` columns are always whole. The others give way where the terminal is too narrow.
  enum class Kind : std::uint8_t { left, right, cut, wrapped };

  std::string title;
  Kind kind = Kind::left;
  bool optional = false;  // left out, the last first, before any column is squeezed far
};

struct Cell {
  Cell(std::string words = {}, Style look = Style::plain) : text(std::move(words)), style(look) {}
  Cell(const char* words) : text(words) {}

  std::string text;
  Style style = Style::plain;
};

class Table {
 public:
  /// Columns without titles get no heading.
  explicit Table(std::vector<Column> columns);
  /// Labels, and a value beside each.
  static Table facts() { return Table({{}, {"", Column::Kind::wrapped}}); }

  void add(std::vector<Cell> row);
  void print(Console& console) const;

 private:
  /// A column that is left out has width 0.
  [[nodiscard]] std::vector<std::size_t> widths_within(std::size_t limit) const;
  void print_row(Console& console, const std::vector<Cell>& row,
                 const std::vector<std::size_t>& widths) const;

  std::vector<Column> columns_;
  std::vector<std::size_t> widest_;
  std::vector<std::vector<Cell>> rows_;
};

}  // namespace oncejit::cli
