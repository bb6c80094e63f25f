//! Finds which of the large libraries a context's first cell begins by importing.
//!
//! Only those can be loaded ahead with no difference to the cell. Any other statement could first upgrade a library,
//! or set a variable that it reads.

const LIBRARIES: [&str; 3] = ["numpy", "pandas", "matplotlib.pyplot"];

/// To import one of these changes nothing for the libraries.
#[rustfmt::skip]
const NEUTRAL: [&str; 32] = [
    "IPython", "PIL", "__future__", "base64", "collections", "csv", "dataclasses", "datetime", "functools", "glob", "io",
    "itertools", "json", "math", "matplotlib", "os", "pathlib", "pickle", "plotly", "random", "re", "scipy", "seaborn",
    "sklearn", "sqlite3", "statistics", "string", "subprocess", "sys", "time", "typing", "warnings",
];

/// In the order in which to import them.
pub fn leading_imports(code: &str) -> Vec<&'static str> {
    let mut found = Vec::new();
    let lines =
        code.trim_start_matches('\u{feff}').lines().map(|line| line.split('#').next().unwrap_or_default());
    'cell: for statement in lines.flat_map(|line| line.split(';')) {
        let Some(modules) = imported_by(statement.trim()) else { break };
        for module in modules {
            let package = module.split('.').next().unwrap_or_default();
            if let Some(library) = LIBRARIES.into_iter().find(|it| [package, &module].contains(it)) {
                found.push(library);
            } else if !NEUTRAL.contains(&package) {
                break 'cell;
            }
        }
    }
    // The others import numpy, so naming it makes no second file for the same modules.
    let is_wanted = |library: &&str| found.contains(library) || (*library == "numpy" && !found.is_empty());
    LIBRARIES.into_iter().filter(is_wanted).collect()
}

/// `None` unless it is an import, or does nothing.
fn imported_by(statement: &str) -> Option<Vec<String>> {
    let names = |list: &str| -> Vec<String> {
        list.split(',').filter_map(|item| item.split_whitespace().next()).map(Into::into).collect()
    };
    if statement.is_empty() || statement == "%matplotlib inline" {
        return Some(Vec::new());
    }
    if let Some(list) = statement.strip_prefix("import ") {
        return Some(names(list));
    }
    let (package, list) = statement.strip_prefix("from ")?.split_once(" import ")?;
    Some(names(list).into_iter().map(|name| format!("{}.{name}", package.trim())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_imports_before_any_other_statement_count() {
        for (code, expected) in [
            ("import pandas as pd\npd.DataFrame()", "numpy pandas"),
            (
                "# Plot\r\n\r\nimport os, numpy as np; from matplotlib import cm, pyplot as plt",
                "numpy matplotlib.pyplot",
            ),
            ("from numpy.linalg import inv  # fast\nx = 1\nimport pandas", "numpy"),
            ("import matplotlib\nmatplotlib.use('Agg')\nimport matplotlib.pyplot", ""),
            ("import os\nos.environ['OMP_NUM_THREADS'] = '1'\nimport numpy", ""),
            ("%pip install -U pandas\nimport pandas", ""),
            ("import settings, numpy", ""),
            ("'''\nimport pandas\n'''", ""),
            ("import numpy_financial", ""),
        ] {
            assert_eq!(leading_imports(code).join(" "), expected, "{code}");
        }
    }
}
