//! Tables for the terminal.

/// One longer cell sticks out of its column, and does not widen every row.
const WIDEST_COLUMN: usize = 200;

/// Rows in columns, three spaces apart.
pub fn table<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> String {
    let rows: Vec<_> = rows
        .iter()
        .map(|row| {
            row.each_ref()
                .map(|cell| crate::support::escape::printable(cell))
        })
        .collect();
    let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .filter(|width| *width <= WIDEST_COLUMN)
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; COLUMNS]| {
        let cells: String = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}   "))
            .collect();
        cells.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_very_long_cell_is_kept_whole_and_widens_no_other_row() {
        let long = "x".repeat(70_000);
        let rows = [["a", "1"], [&long, "2"], ["bcd", "3"]].map(|row| row.map(String::from));
        assert_eq!(super::table(&rows), format!("a     1\n{long}   2\nbcd   3"));
    }
}
