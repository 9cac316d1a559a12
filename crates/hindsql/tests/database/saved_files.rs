//! Files as people save them give the rows of a clean one, or an error that names the cause.

use fastrand::Rng;

use crate::files::Folder;
use crate::support::{assert_fails, for_each_seed, rows, try_rows};

/// A table of ids, names, codes, prices and days, in a mix of habits chosen by `random`.
fn saved(random: &mut Rng) -> String {
    let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
    let (delimiter, ending) = (pick(&[",", ";", "\t", "|"]), pick(&["\n", "\r\n", "\r"]));
    let mut prices = vec!["1234.5 2.25", "1,234.50 2.25", "1.234,5 2,25"];
    prices.extend((delimiter != ",").then_some("1234,5 2,25"));
    let prices: Vec<_> = pick(&prices).split(' ').collect();
    let days = pick(&["2026-01-13 2026-02-03", "13.01.26 03.02.26", "1/13/2026 2/3/2026"]);
    let days: Vec<_> = days.split(' ').collect();
    let quotes_all = pick(&["", "all"]) == "all";
    let line = |cells: [&str; 5]| {
        let quoted = |cell: &str| match quotes_all || cell.contains(delimiter) {
            true => format!("\"{cell}\""),
            false => cell.to_owned(),
        };
        cells.map(quoted).join(delimiter) + ending
    };
    let has_header = pick(&["", "header"]) == "header";
    let titles =
        ["", "Report\n\n", "Report\n", "Sales, by region\n\n", "# made by a, b\n# today\n"];
    [
        pick(&["", "\u{feff}"]).to_owned(),
        pick(&titles[..if has_header { titles.len() } else { 2 }]).replace('\n', ending),
        if has_header { line(["id", "name", "zip", "price", "day"]) } else { String::new() },
        line(["1", "Zoë, M", "00501", prices[0], days[0]]),
        pick(&["", ending]).to_owned(),
        line(["2", "Bob", "02134", prices[1], days[1]]),
    ]
    .concat()
}

#[tokio::test]
async fn any_mix_of_habits_reads_and_loads_like_a_clean_file() {
    for_each_seed(60, |seed| async move {
        let (folder, content) = (Folder::new(), saved(&mut Rng::with_seed(seed)));
        let file = folder.write("saved.csv", &content);
        let load = format!(
            "CREATE TABLE t (id INT, name TEXT, zip TEXT, price DOUBLE, day DATE); COPY t FROM {file}; FROM t"
        );
        // A load has no first pass over numbers, so it must be told of marks that could mean either.
        let is_unusual = content.contains(",234.") || content.contains(".234,") || content.contains("4,5") && !content.contains(';');
        for sql in [format!("FROM {file}")].into_iter().chain((!is_unusual).then_some(load)) {
            assert_eq!(
                try_rows(&folder.db, &sql).await.map(|rows| rows.join("; ")),
                Ok("1,\"Zoë, M\",00501,1234.5,2026-01-13; 2,Bob,02134,2.25,2026-02-03".to_owned()),
                "seed {seed}: {sql}\n{content:?}"
            );
        }
    })
    .await;
}

#[tokio::test]
async fn the_table_is_found_in_a_csv_file() {
    let cases = [
        ("Report\n\nid;price\n1;1,5\n2;2,25\n", "", "1,1.5; 2,2.25"),
        ("1;1,5\n2;2,25\n", "", "1,1.5; 2,2.25"),
        ("Sales, by region\n\nid,price\n1,1.5\n", "", "1,1.5"),
        ("Account:;123;\n;;\nid;name;price\n1;a;1,5\n", "", "1,a,1.5"),
        ("Details,,Values,\nid,name,p,q\n1,a,2,3\n", "", "1,a,2,3"),
        ("Report\n\nid\n1\n2\n", "", "1; 2"),
        ("region,2024,2025\neast,1,2\n", "", "east,1,2"),
        ("00501,Ann\n02134,Bob\n", "", "00501,Ann; 02134,Bob"),
        ("1,a\n2,b\nx,c\n", "", "1,a; 2,b; x,c"),
        ("note\na;b\nc\nd\n", "", "a;b; c; d"),
        ("a,b\n1,\"\\\"hi\\\"\"\n", "", "1,\"\"\"hi\"\"\""),
        ("a,b\n1,\"c:\\\"\n", "", "1,c:\\"),
        ("ip;v\n192.168.100.200;1.2.10\n", "", "192.168.100.200,1.2.10"),
        ("d\n13/01/2026\n14/01/2026 10:00\n", "", "2026-01-13 00:00:00; 2026-01-14 10:00:00"),
        ("a;n\n1;1.234\n", ", thousands = '.'", "1,1234"),
        ("a;n\n1;1.234\n", ", decimal_separator = '.'", "1,1.234"),
        (
            "d;n;i\n13.01.2026;12345678901234567,89; \n",
            ", types = ['DATE', 'DECIMAL(20,2)', 'INT']",
            "2026-01-13,12345678901234567.89,",
        ),
    ];
    let folder = Folder::new();
    for (content, options, expected) in cases {
        let sql = format!("FROM read_csv({}{options})", folder.write("a.csv", content));
        assert_eq!(rows(&folder.db, &sql).await.join("; "), expected, "{content:?}");
    }
    let refused = [
        ("a;n\n1;1.234\n", "fractions or thousands"),
        ("a\tn\n1\t1,234\n", "fractions or thousands"),
        ("a,b\nx,y,z\nq,r,s\n", "line 2"),
        ("a,b\n1,2\n\nx,y,z\n1,2,3\n", "line 4"),
        ("note\nx,y\n", "line 2"),
        ("a\0,\0b\0\n\0", "utf-16"),
    ];
    for (content, part) in refused {
        assert_fails(&folder.db, &format!("FROM {}", folder.write("a.csv", content)), &[part])
            .await;
    }
}

#[tokio::test]
async fn each_file_may_have_its_own_spelling() {
    let folder = Folder::new();
    folder.write("a.csv", "p;d\n1,5;13.01.2026\n");
    folder.write("b.csv", "P,d\n2.5,2026-02-03\n");
    folder.write("c.csv", "p\n3\n");
    for options in ["", ", types = {'p': 'DOUBLE', 'd': 'DATE'}"] {
        let sql = format!("FROM read_csv({}{options}) ORDER BY p", folder.path("*.csv"));
        assert_eq!(rows(&folder.db, &sql).await, ["1.5,2026-01-13", "2.5,2026-02-03", "3.0,"]);
    }
}

#[tokio::test]
async fn a_table_guides_the_file_that_is_copied_into_it() {
    let cases = [
        ("first_name TEXT, b TEXT", "x,a\ny,b\n", "", "x,a; y,b"),
        ("first_name TEXT, b TEXT", "First Name,other\ny,b\n", "", "y,b"),
        ("a TEXT, b TEXT", "x,\ny,p\nz,q\n", "", "x,; y,p; z,q"),
        ("a TEXT, b INT", "p,q\n", "", ""),
        ("a TEXT, d DATE", "1.50,03/04/2026\n", "(DATEFORMAT '%d/%m/%Y')", "1.50,2026-04-03"),
        ("a TEXT, n DECIMAL(6,2)", "1,50;1.002,50\n", "(THOUSANDS '.')", "\"1,50\",1002.50"),
    ];
    for (columns, content, options, expected) in cases {
        let folder = Folder::new();
        let file = folder.write("a.csv", content);
        let sql = format!("CREATE TABLE t ({columns}); COPY t FROM {file} {options}; FROM t");
        assert_eq!(rows(&folder.db, &sql).await.join("; "), expected, "{content:?}");
    }
}

#[tokio::test]
async fn json_keys_match_in_any_case_unless_an_object_has_both() {
    let cases = [
        (r#"{"a":1,"o":[{"k":1}]} {"A":2.5,"O":[{"K":2}]}"#, "a, o[1].k", "1.0,1; 2.5,2"),
        (r#"{"e":"trade","E":7} {"E":8}"#, "e, E_1", "trade,7; ,8"),
    ];
    let folder = Folder::new();
    for (content, columns, expected) in cases {
        let sql = format!("SELECT {columns} FROM {}", folder.write("a.json", content));
        assert_eq!(rows(&folder.db, &sql).await.join("; "), expected);
    }
    let file = folder.write("a.json", "{\"a\":1}\n{\"a\":NaN}\n");
    assert_fails(&folder.db, &format!("FROM {file}"), &["line 2", "NaN"]).await;
}
