//! The functions that are other SQL by another name.

use std::collections::HashMap;
use std::sync::LazyLock;

/// A function's other names, after its own. Any clauses of a call are kept.
const RENAMES: &str = "
    approx_distinct approx_count_distinct
    approx_percentile_cont approx_quantile
    array_agg list
    array_has has
    array_to_string list_to_string array_join list_join
    avg mean favg
    ceil ceiling
    coalesce ifnull nvl
    current_date today
    date_diff datediff
    date_part datepart
    date_sub datesub
    date_trunc datetrunc
    ends_with suffix
    first_value first arbitrary
    from_json json_transform
    geomean geometric_mean
    grouping grouping_id
    hex to_hex
    json_extract json_extract_path
    json_extract_string json_extract_path_text
    last_value last
    length len char_length character_length array_length list_length
    levenshtein editdist3
    list_aggregate list_aggr array_aggregate array_aggr
    list_concat list_cat array_concat array_cat
    list_extract list_element array_extract array_element struct_extract
    list_filter filter
    list_has_all array_has_all
    list_has_any array_has_any
    list_intersect array_intersect
    list_slice array_slice
    list_sort array_sort
    list_transform list_apply array_apply apply
    lower lcase
    make_array list_value list_pack
    now get_current_timestamp transaction_timestamp
    power pow
    quantile_disc quantile
    regexp_split_to_array string_split_regex str_split_regex
    starts_with prefix
    string_agg group_concat listagg
    string_split str_split split string_to_array
    strpos instr position
    struct tuple
    substr substring
    sum fsum kahan_sum
    to_json json_quote array_to_json row_to_json
    to_unixtime tounixtimestamp
    upper ucase
    uuid gen_random_uuid uuidv4
    var variance
    ascii unicode ord
";

/// A call stands for the SQL after `=`. Its clauses go to the aggregate there, if there is one.
/// A function's own name in it, with `own.` before it, means the function and not the macro.
const MACROS: &str = r##"
    approx_distinct(x) = CAST(own.approx_distinct(x) AS BIGINT)
    array_distinct(l) = list_distinct(l)
    array_position(l, x) = list_position(l, x)
    bit_length(s) = CAST(own.bit_length(s) AS BIGINT)
    cardinality(m) = CAST(own.cardinality(m) AS BIGINT)
    century(t) = date_part('century', t)
    current_localtimestamp() = CAST(now() AS TIMESTAMP)
    current_schema() = 'main'
    date(t) = CAST(t AS DATE)
    date_add(t, span) = t + span
    day(t) = date_part('day', t)
    dayname(t) = strftime(t, '%A')
    dayofmonth(t) = date_part('day', t)
    dayofweek(t) = date_part('dow', t)
    dayofyear(t) = date_part('doy', t)
    decade(t) = date_part('decade', t)
    decode(bytes) = "#utf8"(bytes)
    dense_rank() = CAST(own.dense_rank() AS BIGINT)
    encode(s) = "#bytes"(s)
    epoch(t) = date_part('epoch', t)
    from_base64(s) = decode(rtrim(s, '='), 'base64')
    geomean(x) = exp(avg(ln(x)))
    grouparray(x) = coalesce(array_compact(array_agg(x)), [])
    hour(t) = date_part('hour', t)
    intdiv(a, b) = a // b
    isfinite(x) = abs(CAST(x AS DOUBLE)) < CAST('inf' AS DOUBLE)
    isinf(x) = abs(CAST(x AS DOUBLE)) = CAST('inf' AS DOUBLE)
    isodow(t) = date_part('isodow', t)
    isoyear(t) = date_part('isoyear', t)
    json_array() = CAST('[]' AS JSON)
    json_group_array(x) = to_json(array_agg(x))
    json_object() = CAST('{}' AS JSON)
    last_day(t) = CAST(date_trunc('month', t) + INTERVAL 1 MONTH - INTERVAL 1 DAY AS DATE)
    levenshtein(a, b) = CAST(own.levenshtein(a, b) AS BIGINT)
    list_avg(l) = list_aggregate(l, 'avg')
    list_bool_and(l) = list_aggregate(l, 'bool_and')
    list_bool_or(l) = list_aggregate(l, 'bool_or')
    list_count(l) = list_aggregate(l, 'count')
    list_distinct(l) = own.array_distinct(array_compact(l))
    list_first(l) = list_extract(l, 1)
    list_has_all(l, wanted) = own.array_has_all(l, array_compact(wanted))
    list_has_any(l, other) = own.array_has_any(l, array_compact(other))
    list_intersect(l, other) = own.array_intersect(l, array_compact(other))
    list_last(l) = list_extract(l, -1)
    list_max(l) = list_aggregate(l, 'max')
    list_median(l) = list_aggregate(l, 'median')
    list_min(l) = list_aggregate(l, 'min')
    list_mode(l) = "#list_mode"(l)
    list_position(l, x) = CAST(own.array_position(l, x) AS INTEGER)
    list_reverse_sort(l) = list_sort(l, 'DESC')
    list_string_agg(l) = list_aggregate(l, 'string_agg')
    list_sum(l) = list_aggregate(l, 'sum')
    list_unique(l) = length(list_distinct(l))
    localtimestamp() = CAST(now() AS TIMESTAMP)
    make_time(h, m, s) = CAST(make_timestamp(1970, 1, 1, h, m, s) AS TIME)
    make_timestamp(micros) = "#micros_to_timestamp"(micros)
    make_timestamp(y, mo, d, h, m, s) = make_date(y, mo, d) + to_hours(h) + to_minutes(m) + to_seconds(s)
    map_contains(m, key) = array_has(map_keys(m), key)
    microsecond(t) = date_part('microsecond', t)
    millennium(t) = date_part('millennium', t)
    millisecond(t) = date_part('millisecond', t)
    minute(t) = date_part('minute', t)
    mod(a, b) = a % b
    mode(x) = "#list_mode"(array_agg(x))
    month(t) = date_part('month', t)
    monthname(t) = strftime(t, '%B')
    now() = CAST(own.now() AS TIMESTAMPTZ)
    current_timestamp() = now()
    now64() = todatetime64(now(), 3)
    now64(digits) = todatetime64(now(), digits)
    now64(digits, zone) = todatetime64(now(), digits, zone)
    ntile(n) = CAST(own.ntile(n) AS BIGINT)
    product(x) = array_product(array_agg(CAST(x AS DOUBLE)))
    quarter(t) = date_part('quarter', t)
    rank() = CAST(own.rank() AS BIGINT)
    row_number() = CAST(own.row_number() AS BIGINT)
    second(t) = date_part('second', t)
    string_agg(x) = "#string_agg"(array_agg(x), ',')
    string_agg(x, separator) = "#string_agg"(array_agg(x), separator)
    strlen(s) = octet_length(s)
    strpos(s, part) = CAST(own.strpos(s, part) AS BIGINT)
    to_days(n) = INTERVAL (n) DAY
    to_hours(n) = INTERVAL (n) HOUR
    to_microseconds(n) = INTERVAL (n) MICROSECOND
    to_milliseconds(n) = INTERVAL (n) MILLISECOND
    to_minutes(n) = INTERVAL (n) MINUTE
    to_months(n) = INTERVAL (n) MONTH
    to_quarters(n) = INTERVAL (n) QUARTER
    to_seconds(n) = INTERVAL (n) SECOND
    to_weeks(n) = INTERVAL (n) WEEK
    to_years(n) = INTERVAL (n) YEAR
    todayofmonth(t) = date_part('day', t)
    tohour(t) = date_part('hour', t)
    tomonth(t) = date_part('month', t)
    tostartofday(t) = date_trunc('day', t)
    tostartofhour(t) = date_trunc('hour', t)
    tostartofminute(t) = date_trunc('minute', t)
    tostring(x) = CAST(x AS VARCHAR)
    toyear(t) = date_part('year', t)
    week(t) = date_part('week', t)
    weekday(t) = date_part('dow', t)
    weekofyear(t) = date_part('week', t)
    year(t) = date_part('year', t)
    yearweek(t) = date_part('yearweek', t)
"##;

pub(crate) struct Macro {
    pub parameters: Vec<&'static str>,
    pub body: &'static str,
}

static BY_OTHER_NAME: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    let lines = RENAMES.lines().filter_map(|line| line.trim().split_once(' '));
    lines.flat_map(|(own, others)| others.split(' ').map(move |other| (other, own))).collect()
});

static BY_NAME: LazyLock<HashMap<&str, Vec<Macro>>> = LazyLock::new(|| {
    let mut macros = HashMap::<_, Vec<_>>::new();
    for (head, body) in MACROS.lines().filter_map(|line| line.trim().split_once(") = ")) {
        let (name, parameters) = head.split_once('(').unwrap_or_default();
        let parameters = parameters.split_terminator(", ").collect();
        macros.entry(name).or_default().push(Macro { parameters, body });
    }
    macros
});

/// The usual name of the function called `name`, which is in lower case.
pub(crate) fn usual_name(name: &str) -> &str {
    BY_OTHER_NAME.get(name).copied().unwrap_or(name)
}

/// The macros of this name, which differ in how many arguments they take.
pub(crate) fn macros_named(name: &str) -> &'static [Macro] {
    BY_NAME.get(name).map_or(&[], Vec::as_slice)
}

pub(crate) fn macro_names() -> impl Iterator<Item = &'static str> {
    BY_NAME.keys().chain(BY_OTHER_NAME.keys()).copied()
}
