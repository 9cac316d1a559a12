//! Compares every case in `cases.txt` with what dbt gave.

use hindsql_jinja::{Template, Value, from_json, to_json};

use crate::{globals, origin};

#[test]
fn renders_as_dbt_does() {
    let values = serde_json::from_str(include_str!("globals.json")).unwrap();
    let lines = include_str!("cases.txt").lines();
    let lines: Vec<_> = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    assert!(!lines.is_empty());
    let mut differences = Vec::new();
    for case in lines.chunks(2) {
        let (mode, text) = case[0].split_once(": ").unwrap();
        let expected = case[1].strip_prefix("  = ").unwrap();
        let globals = globals(include_str!("macros.sql"), from_json(&values)).unwrap();
        let text = text.replace('␊', "\n").replace('␍', "\r");
        let result = Template::compile(&text, &origin("case")).and_then(|template| match mode {
            "native" => template.render_native(&globals),
            "lenient" => template.render_leniently(&globals).map(Value::from),
            _ => template.render(&globals).map(Value::from),
        });
        let actual = result.map(|value| to_json(&value).to_string());
        if actual.as_deref().unwrap_or("error") != expected {
            let actual = actual.unwrap_or_else(|failure| failure.to_string());
            differences.push(format!("{}\n  dbt:  {expected}\n  ours: {actual}", case[0]));
        }
    }
    assert!(differences.is_empty(), "\n{}", differences.join("\n"));
}
