//! The `itertools` module. Results are lists, so an endless one stops at the length of the longest
//! `range`.

use minijinja::{Error, State, Value};

use crate::arguments::{arguments, bind, exactly, function_with_state, integer_or, split};
use crate::builtins::operators::add;
use crate::failure::error;
use crate::values::{check_items, dict, items, list, none, tuple};

const ENDLESS: usize = 100_000;

type Tool = fn(&mut State, &[Value]) -> Result<Vec<Value>, Error>;

pub(super) fn module() -> Value {
    let tools: [(&str, Tool); 14] = [
        ("chain", |_, args| Ok(columns(args)?.concat())),
        ("product", |_, args| product(args)),
        ("zip_longest", |_, args| zip_longest(args)),
        ("islice", |_, args| islice(args)),
        ("accumulate", accumulate),
        ("permutations", |_, args| choose(args, |chosen, next| !chosen.contains(&next))),
        ("combinations", |_, args| choose(args, |chosen, next| chosen.last() < Some(&next))),
        ("combinations_with_replacement", |_, args| {
            choose(args, |chosen, next| chosen.last() <= Some(&next))
        }),
        ("count", |_, args| {
            let [start, step] = arguments("count", args, ["start", "step"])?;
            let (start, step) = (start.unwrap_or(0.into()), step.unwrap_or(1.into()));
            std::iter::successors(Some(Ok(start)), |last| Some(add(last.as_ref().ok()?, &step)))
                .take(ENDLESS)
                .collect()
        }),
        ("cycle", |_, args| {
            Ok(items(&exactly("cycle", args, ["iterable"])?[0])?
                .into_iter()
                .cycle()
                .take(ENDLESS)
                .collect())
        }),
        ("repeat", |_, args| {
            let [item, times] = bind("repeat", args, ["object", "times"])?;
            Ok(vec![item.unwrap_or_default(); count(times, ENDLESS)?])
        }),
        ("compress", |_, args| {
            let [data, selectors] = exactly("compress", args, ["data", "selectors"])?;
            let paired = items(&data)?.into_iter().zip(items(&selectors)?);
            Ok(paired.filter_map(|(item, selector)| selector.is_true().then_some(item)).collect())
        }),
        ("starmap", |state, args| {
            let [function, rows] = exactly("starmap", args, ["function", "iterable"])?;
            items(&rows)?.iter().map(|row| function.call(state, &items(row)?)).collect()
        }),
        ("tee", |_, args| {
            let [iterable, copies] = bind("tee", args, ["iterable", "n"])?;
            Ok(vec![tuple(items(&iterable.unwrap_or_default())?); count(copies, 2)?])
        }),
    ];
    dict(tools.map(|(name, tool)| {
        (name, function_with_state(move |state, args| tool(state, args).map(list)))
    }))
}

fn count(value: Option<Value>, default: usize) -> Result<usize, Error> {
    check_items(integer_or(value, default as i64)?.try_into().unwrap_or(0))
}

fn columns(iterables: &[Value]) -> Result<Vec<Vec<Value>>, Error> {
    let columns = iterables.iter().map(items).collect::<Result<Vec<_>, _>>()?;
    check_items(columns.iter().map(Vec::len).sum())?;
    Ok(columns)
}

fn product(args: &[Value]) -> Result<Vec<Value>, Error> {
    let (iterables, _) = split(args);
    let [repeat] = bind("product", &args[iterables.len()..], ["repeat"])?;
    let columns = columns(iterables)?;
    let width = check_items(columns.len() * count(repeat, 1)?)?;
    let columns: Vec<_> = columns.iter().cycle().take(width).collect();
    let rows = columns.iter().fold(1usize, |rows, column| rows.saturating_mul(column.len()));
    check_items(rows.saturating_mul(width))?;
    let row = |number: usize| {
        let mut stride = rows;
        let pick = |column: &&Vec<Value>| {
            stride /= column.len();
            column[number / stride % column.len()].clone()
        };
        tuple(columns.iter().map(pick).collect())
    };
    Ok((0..rows).map(row).collect())
}

/// Every row of `r` positions in which `may_follow` holds for each.
fn choose(args: &[Value], may_follow: fn(&[usize], usize) -> bool) -> Result<Vec<Value>, Error> {
    let [iterable, length] = bind("itertools", args, ["iterable", "r"])?;
    let pool = items(&iterable.unwrap_or_default())?;
    let (mut rows, mut work) = (vec![Vec::new()], 0);
    for _ in 0..count(length, pool.len())? {
        let mut longer = Vec::new();
        for row in &rows {
            for next in (0..pool.len()).filter(|&next| may_follow(row, next)) {
                work = check_items(work + row.len() + 1)?;
                longer.push([row, &[next][..]].concat());
            }
        }
        rows = longer;
    }
    Ok(rows.iter().map(|row| tuple(row.iter().map(|&at| pool[at].clone()).collect())).collect())
}

fn zip_longest(args: &[Value]) -> Result<Vec<Value>, Error> {
    let (iterables, _) = split(args);
    let [fill] = bind("zip_longest", &args[iterables.len()..], ["fillvalue"])?;
    let (columns, fill) = (columns(iterables)?, fill.unwrap_or_else(none));
    let row =
        |at| tuple(columns.iter().map(|column| column.get(at).unwrap_or(&fill).clone()).collect());
    Ok((0..columns.iter().map(Vec::len).max().unwrap_or(0)).map(row).collect())
}

fn islice(args: &[Value]) -> Result<Vec<Value>, Error> {
    let [iterable, start, stop, step] =
        bind("islice", args, ["iterable", "start", "stop", "step"])?;
    let (start, stop) = if stop.is_some() { (start, stop) } else { (None, start) };
    let all = items(&iterable.unwrap_or_default())?;
    let (stop, step) = (count(stop, all.len())?, count(step, 1)?);
    if step == 0 {
        return Err(error("islice() needs a step above zero"));
    }
    Ok(all.into_iter().take(stop).skip(count(start, 0)?).step_by(step).collect())
}

fn accumulate(state: &mut State, args: &[Value]) -> Result<Vec<Value>, Error> {
    let [iterable, function, initial] =
        arguments("accumulate", args, ["iterable", "func", "initial"])?;
    let mut totals: Vec<_> = initial.into_iter().collect();
    for item in items(&iterable.unwrap_or_default())? {
        totals.push(match (totals.last(), &function) {
            (None, _) => item,
            (Some(total), None) => add(total, &item)?,
            (Some(total), Some(function)) => function.call(state, &[total.clone(), item])?,
        });
    }
    Ok(totals)
}
