//! Where an error points.

use crate::support::{open, test_storage};

#[tokio::test]
async fn an_unknown_column_is_pointed_at() {
    let db = open(&test_storage().0);
    for sql in [
        "SELECT nope FROM range(2)",
        "SELECT 1 FROM range(2) t(x) WHERE x + nope > 1",
        "SELECT x FROM range(2) t(x) ORDER BY nope",
        "SELECT (SELECT max(nope)) FROM range(2)",
    ] {
        let place = db.sql(sql).await.unwrap_err().place().unwrap();
        assert_eq!(&sql[place.column - 1..][..place.length], "nope", "{sql}");
    }
}
