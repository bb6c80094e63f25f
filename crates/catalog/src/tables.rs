//! Lists the catalog's tables, for work that must leave none out.

use std::collections::BTreeMap;

use rusqlite::{Connection, Result};

/// Each with the names of its columns.
pub fn all(db: &Connection) -> Result<BTreeMap<String, Vec<String>>> {
    let mut select = db.prepare(
        "SELECT tables.name, columns.name FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns
         WHERE tables.type = 'table' AND tables.name NOT LIKE 'sqlite%'",
    )?;
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    for pair in select.query_map([], |row| Ok((row.get::<_, String>(0)?, row.get::<_, String>(1)?)))? {
        let (table, column) = pair?;
        tables.entry(table).or_default().push(column);
    }
    Ok(tables)
}
